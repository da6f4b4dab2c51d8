package shop.spring;

import java.util.concurrent.atomic.AtomicInteger;
import org.springframework.cache.annotation.CacheConfig;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;
import shop.Copy;

/** Cached values that tell which copy loaded them, and in which load. */
@Service
@CacheConfig(cacheNames = "invoices")
public class Invoices {
  private final AtomicInteger loads = new AtomicInteger();

  @Cacheable(sync = true)
  public String find(int id) {
    return "load " + loads.incrementAndGet() + " by " + Copy.NAME;
  }

  // Before the call, Spring waits for the delete. After it, the delete may still be on its way.
  @CacheEvict(beforeInvocation = true)
  public void evict(int id) {}

  @CacheEvict(allEntries = true, beforeInvocation = true)
  public void clear() {}
}
