// Three rate-limiter-flexible limiters. For each line on standard input it runs one round, and
// prints the nanoseconds per call.
const Redis = require("ioredis");
const { RateLimiterRedis } = require("rate-limiter-flexible");
const { createInterface } = require("node:readline");

const [port, callers, calls, concurrency] = process.argv.slice(2).map(Number);
const storeClient = new Redis({ host: "127.0.0.1", port, enableAutoPipelining: true });
const limiters = ["user", "project", "namespace"].map(
  (keyPrefix) => new RateLimiterRedis({ storeClient, keyPrefix, points: 1e9, duration: 300 }),
);

async function round() {
  let next = 0;
  const work = async () => {
    while (next < calls) {
      const key = String(next++ % callers);
      await Promise.all(limiters.map((limiter) => limiter.consume(key)));
    }
  };
  const started = process.hrtime.bigint();
  await Promise.all(Array.from({ length: concurrency }, work));
  console.log(Number(process.hrtime.bigint() - started) / calls);
}

createInterface({ input: process.stdin }).on("line", round).on("close", () => storeClient.disconnect());
