package shop;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** One of the two copies of an app that a test runs. */
public final class Copy {
  public static final String NAME = System.getenv("COPY");
  public static final String REDIS_URL = System.getenv("REDIS_URL");

  private Copy() {}

  /** Prints one line for the test to check. */
  public static void say(Object... words) {
    System.out.println(Arrays.stream(words).map(String::valueOf).collect(Collectors.joining(" ")));
  }

  /** Waits until the other copy has come to the same step, so that both hold the same names at once. */
  public static void meet(String step) throws IOException, InterruptedException {
    Path folder = Files.createDirectories(Path.of(System.getenv("MEETING_PLACE"), step));
    Files.createFile(folder.resolve(NAME));
    while (true) {
      try (Stream<Path> arrived = Files.list(folder)) {
        if (arrived.count() == 2) {
          return;
        }
      }
      Thread.sleep(10);
    }
  }
}
