package shop;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static shop.Copy.NAME;
import static shop.Copy.meet;
import static shop.Copy.say;

import java.time.Duration;
import java.util.TreeSet;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Stream;
import org.redisson.Redisson;
import org.redisson.api.RLocalCachedMap;
import org.redisson.api.RLock;
import org.redisson.api.RMap;
import org.redisson.api.RMapCache;
import org.redisson.api.RTopic;
import org.redisson.api.RTransaction;
import org.redisson.api.RateType;
import org.redisson.api.RedissonClient;
import org.redisson.api.TransactionOptions;
import org.redisson.api.map.event.EntryCreatedListener;
import org.redisson.api.map.event.EntryExpiredListener;
import org.redisson.api.options.LocalCachedMapOptions;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;

/** Uses Redisson, whose scripts compute names, pack values with struct, and take channels as KEYS and ARGV. */
public final class RedissonApp {
  private final RedissonClient redisson;
  private final BlockingQueue<String> heard = new LinkedBlockingQueue<>();

  private RedissonApp(RedissonClient redisson) {
    this.redisson = redisson;
  }

  public static void main(String[] args) throws Exception {
    Config config = new Config().setCodec(StringCodec.INSTANCE);
    config.setMinCleanUpDelay(1).setMaxCleanUpDelay(1); // A map cache looks for expired entries each second.
    config.useSingleServer()
        .setAddress(Copy.REDIS_URL)
        .setDatabase(1) // Keys belong to a database and channels do not, though both come as KEYS.
        .setConnectionMinimumIdleSize(2)
        .setConnectTimeout(60_000)
        .setTimeout(60_000)
        .setSubscriptionTimeout(60_000);
    RedissonClient redisson = Redisson.create(config);
    try {
      RedissonApp app = new RedissonApp(redisson);
      app.locks();
      app.permits();
      app.maps();
      app.mapCache();
      app.localCachedMap();
      app.topics();
      say("unexpected", app.heard);
    } finally {
      redisson.shutdown();
    }
  }

  private void locks() throws Exception {
    contend("lock", redisson.getLock("lock"), redisson.getLock("lock"));
    contend("fair", redisson.getFairLock("fair"), redisson.getFairLock("fair"));
    contend("fenced", redisson.getFencedLock("fenced"), redisson.getFencedLock("fenced"));
    say("token", redisson.getFencedLock("fenced").getToken());
    var both = redisson.getReadWriteLock("read-write");
    contend("read", both.readLock(), both.writeLock());
    contend("write", both.writeLock(), both.readLock());
  }

  /** Holds one lock, as the other copy does too, while another thread's waits for it. */
  private void contend(String step, RLock held, RLock wanted) throws Exception {
    final long otherThread = -1;
    // The lease outlasts the test, so only the message of the unlock can end the wait.
    boolean first = held.tryLock(0, 600_000, MILLISECONDS);
    meet(step);
    boolean second = wanted.tryLockAsync(otherThread).get();
    CompletableFuture<Void> waiting = wanted.lockAsync(otherThread).toCompletableFuture();
    meet(step + "-waiting");
    held.unlock();
    waiting.get();
    wanted.unlockAsync(otherThread).get();
    say(step, first, second, wanted.isLocked());
  }

  private void permits() throws Exception {
    var semaphore = redisson.getSemaphore("semaphore");
    var limiter = redisson.getRateLimiter("limiter");
    say("set", semaphore.trySetPermits(1), limiter.trySetRate(RateType.OVERALL, 1, Duration.ofHours(1)));
    meet("permits");
    say("semaphore", semaphore.tryAcquire(), semaphore.tryAcquire());
    say("limiter", limiter.tryAcquire(), limiter.tryAcquire());
  }

  private void maps() throws Exception {
    RMap<String, String> map = redisson.getMap("map");
    map.put("owner", NAME);
    RTransaction transaction = redisson.createTransaction(TransactionOptions.defaults().timeout(60_000, MILLISECONDS));
    transaction.getMap("map").put("committer", NAME);
    transaction.commit();
    redisson.getSetMultimap("multimap").put("owners", NAME);
    meet("maps");
    say("map", map.get("owner"), map.get("committer"), new TreeSet<>(map.keySet()));
    say("multimap", redisson.getSetMultimap("multimap").getAll("owners"));
    say("deleted", redisson.getKeys().deleteByPattern("*multimap*"));
  }

  private void mapCache() throws Exception {
    RMapCache<String, String> cache = redisson.getMapCache("cache");
    cache.addListener((EntryCreatedListener<String, String>) event -> heard.add("created " + event.getValue()));
    cache.addListener((EntryExpiredListener<String, String>) event -> heard.add("expired " + event.getValue()));
    meet("listening");
    cache.put("lasting", NAME, 600_000, MILLISECONDS, 600_000, MILLISECONDS);
    cache.put("brief", NAME, 1, MILLISECONDS);
    say(Stream.of(heard.take(), heard.take(), heard.take()).sorted().toList());
    say("cache", cache.readAllMap());
    cache.destroy(); // It stops looking for expired entries, which the shutdown could interrupt.
  }

  private void localCachedMap() throws Exception {
    RLocalCachedMap<String, String> writer = redisson.getLocalCachedMap(LocalCachedMapOptions.name("local"));
    writer.put("owner", "nobody");
    RLocalCachedMap<String, String> reader = redisson.getLocalCachedMap(LocalCachedMapOptions.name("local"));
    String before = reader.get("owner");
    meet("cached");
    writer.put("owner", NAME);
    while (before.equals(reader.get("owner"))) {
      Thread.sleep(10);
    }
    say("local", reader.get("owner"));
  }

  private void topics() throws Exception {
    RTopic topic = redisson.getTopic("topic");
    RTopic sharded = redisson.getShardedTopic("sharded");
    var reliable = redisson.getReliableTopic("reliable");
    topic.addListener(String.class, (channel, message) -> heard.add(channel + " " + message));
    sharded.addListener(String.class, (channel, message) -> heard.add(channel + " " + message));
    reliable.addListener(String.class, (channel, message) -> heard.add(channel + " " + message));
    redisson.getPatternTopic("news:*")
        .addListener(String.class, (pattern, channel, message) -> heard.add(pattern + " " + channel + " " + message));
    meet("subscribed");
    say(topic.publish(NAME), heard.take());
    say(sharded.publish(NAME), heard.take());
    say(reliable.publish(NAME), heard.take());
    say(redisson.getTopic("news:today").publish(NAME), heard.take());
    meet("published");
  }
}
