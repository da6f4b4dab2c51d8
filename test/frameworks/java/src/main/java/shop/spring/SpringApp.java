package shop.spring;

import static shop.Copy.meet;
import static shop.Copy.say;

import java.net.CookieManager;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.session.FindByIndexNameSessionRepository;

/** A web app with Spring Cache and Spring Session, which visits itself. */
@SpringBootApplication(proxyBeanMethods = false)
@EnableCaching
public class SpringApp {
  public static void main(String[] args) throws Exception {
    try (ConfigurableApplicationContext context = SpringApplication.run(SpringApp.class, args)) {
      say(context.getBean(RedisConnectionFactory.class).getClass().getSimpleName());
      cache(context.getBean(Invoices.class));
      sessions(context);
    }
  }

  private static void cache(Invoices invoices) throws Exception {
    invoices.find(1);
    invoices.find(2);
    meet("cached");
    say("cached", invoices.find(1));
    invoices.evict(1);
    say("evicted", invoices.find(1), "and", invoices.find(2));
    meet("evicted");
    invoices.clear();
    say("cleared", invoices.find(2));
  }

  private static void sessions(ConfigurableApplicationContext context) throws Exception {
    String site = "http://127.0.0.1:" + context.getEnvironment().getProperty("local.server.port");
    HttpClient browser = HttpClient.newBuilder().cookieHandler(new CookieManager()).build();
    FindByIndexNameSessionRepository<?> repository = context.getBean(FindByIndexNameSessionRepository.class);
    Visits visits = context.getBean(Visits.class);

    get(browser, site + "/login");
    say(visits.nextEvent());
    meet("logged-in");
    say("owner", get(browser, site + "/owner"));
    say("sessions of ann", repository.findByPrincipalName("ann").size());
    get(browser, site + "/logout");
    say(visits.nextEvent());

    get(browser, site + "/login");
    say(visits.nextEvent());
    meet("logged-in-again");
    get(browser, site + "/leave");
    say(visits.nextEvent());
    say("sessions of ann", repository.findByPrincipalName("ann").size());
    meet("expired");
    say("unexpected", visits.pendingEvents());
  }

  private static String get(HttpClient browser, String url) throws Exception {
    return browser.send(HttpRequest.newBuilder(URI.create(url)).build(), BodyHandlers.ofString()).body();
  }
}
