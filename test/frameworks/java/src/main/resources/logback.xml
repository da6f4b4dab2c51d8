<!-- Warnings go among what an app prints, so that any of them fails its test. -->
<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder>
      <pattern>%level %logger: %message%n</pattern>
    </encoder>
  </appender>
  <root level="WARN">
    <appender-ref ref="out"/>
  </root>
</configuration>
