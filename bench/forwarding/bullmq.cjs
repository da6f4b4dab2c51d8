// Takes "add" or "finish", and a number of jobs. It adds them to a queue, or works them off, 50 at a time.
// @ts-check
const { Queue, Worker } = require('bullmq');
const { Redis } = require('ioredis');

const concurrency = 50;
const connection = new Redis(process.env.REDIS_URL ?? '', { maxRetriesPerRequest: null });

/** @type {Record<string, (jobs: number) => Promise<void>>} */
const steps = {
  async add(jobs) {
    const queue = new Queue('invoices', { connection });
    const produce = async () => {
      while (jobs-- > 0) await queue.add('invoice', { text: 'x'.repeat(64) });
    };
    await Promise.all(Array.from({ length: concurrency }, produce));
    await queue.close();
  },

  async finish(jobs) {
    const worker = new Worker('invoices', async () => 'done', { connection, concurrency });
    await new Promise((resolve, reject) => {
      worker.on('completed', () => --jobs === 0 && resolve(null)).on('error', reject);
    });
    await worker.close();
  },
};

const [step, jobs] = process.argv.slice(-2);
steps[step](Number(jobs)).then(() => connection.quit());
