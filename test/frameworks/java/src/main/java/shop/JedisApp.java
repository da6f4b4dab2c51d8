package shop;

import static shop.Copy.NAME;
import static shop.Copy.meet;
import static shop.Copy.say;

import java.net.URI;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import redis.clients.jedis.AbstractPipeline;
import redis.clients.jedis.AbstractTransaction;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.JedisPubSub;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.StreamEntryID;
import redis.clients.jedis.params.XReadGroupParams;

/** Uses Jedis through its pool. */
public final class JedisApp {
  private JedisApp() {}

  public static void main(String[] args) throws Exception {
    URI url = URI.create(Copy.REDIS_URL);
    var patient = DefaultJedisClientConfig.builder(url).timeoutMillis(60_000).build(); // 2 s is too little on a loaded machine.
    try (RedisClient redis = RedisClient.builder().hostAndPort(url.getHost(), url.getPort()).clientConfig(patient).build()) {
      write(redis);
      meet("written");
      read(redis);
      publish(redis);
    }
  }

  private static void write(RedisClient redis) {
    try (AbstractPipeline pipeline = redis.pipelined()) {
      pipeline.set("owner", NAME);
      pipeline.rpush("jobs", NAME);
      pipeline.xgroupCreate("orders", "packers", new StreamEntryID(), true);
      pipeline.xadd("orders", StreamEntryID.NEW_ENTRY, Map.of("from", NAME));
    }
    try (AbstractTransaction transaction = redis.transaction(false)) {
      transaction.watch("visits");
      transaction.multi();
      transaction.incr("visits");
      transaction.get("owner");
      say("transaction", transaction.exec());
    }
  }

  private static void read(RedisClient redis) {
    say("keys", redis.scanIteration(100, "*").collect(new TreeSet<>()));
    say("popped", redis.blpop(0, "jobs"));
    String script = redis.scriptLoad("return cjson.encode({[KEYS[1]] = redis.call('GET', 'own' .. ARGV[1])})");
    say("script", redis.evalsha(script, List.of("visits"), List.of("er")));
    var unread = Map.of("orders", StreamEntryID.XREADGROUP_UNDELIVERED_ENTRY);
    for (var stream : redis.xreadGroup("packers", "first", new XReadGroupParams().block(0), unread)) {
      stream.getValue().forEach(entry -> say("stream", stream.getKey(), entry.getFields()));
    }
  }

  private static void publish(RedisClient redis) {
    redis.psubscribe(new JedisPubSub() {
      @Override
      public void onPSubscribe(String pattern, int count) {
        try {
          meet("subscribed");
        } catch (Exception e) {
          throw new IllegalStateException(e);
        }
        say("receivers", redis.publish("news:today", NAME));
      }

      @Override
      public void onPMessage(String pattern, String channel, String message) {
        say("message", pattern, channel, message);
        punsubscribe();
      }
    }, "news:*");
  }
}
