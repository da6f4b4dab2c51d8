package shop.spring;

import static org.springframework.session.FindByIndexNameSessionRepository.PRINCIPAL_NAME_INDEX_NAME;

import jakarta.servlet.http.HttpSession;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.springframework.context.event.EventListener;
import org.springframework.session.Session;
import org.springframework.session.events.AbstractSessionEvent;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import shop.Copy;

/** Pages that use the session, and the events that Spring Session makes of Redis's messages. */
@RestController
class Visits {
  private final BlockingQueue<String> events = new LinkedBlockingQueue<>();

  @GetMapping("/login")
  void login(HttpSession session) {
    session.setAttribute(PRINCIPAL_NAME_INDEX_NAME, "ann");
    session.setAttribute("owner", Copy.NAME);
  }

  @GetMapping("/owner")
  Object owner(HttpSession session) {
    return session.getAttribute("owner");
  }

  @GetMapping("/logout")
  void logout(HttpSession session) {
    session.invalidate();
  }

  @GetMapping("/leave")
  void leave(HttpSession session) {
    session.setMaxInactiveInterval(1);
  }

  @EventListener
  void hear(AbstractSessionEvent event) {
    Session session = event.getSession();
    events.add(event.getClass().getSimpleName() + " " + session.getAttribute("owner"));
  }

  String nextEvent() throws InterruptedException {
    return events.take();
  }

  List<String> pendingEvents() {
    return List.copyOf(events);
  }
}
