// @ts-check
import { FlowProducer, Job, Queue, QueueEvents, Worker } from 'bullmq';
import { Redis } from 'ioredis';

const { COPY: copy, REDIS_URL: url = '', BULLMQ_PREFIX: prefix = 'bull' } = process.env;
const connection = new Redis(url, { maxRetriesPerRequest: null });
const options = { connection, prefix };
const queue = new Queue('invoices', options);

/** @type {(job: Job<{from: string}>) => Promise<string>} */
async function perform(job) {
  if (job.name === 'doomed' || (job.name === 'retried' && job.attemptsMade < 2)) {
    throw new Error(`failing on purpose in ${copy}`);
  }
  const children = Object.values(await job.getChildrenValues()).sort();
  return [`from ${job.data.from} by ${copy} on attempt ${job.attemptsMade + 1}`, ...children].join(', child ');
}

/** @type {Record<string, () => Promise<void>>} */
const steps = {
  async enqueue() {
    const data = { from: copy };
    await queue.add('plain', data, { jobId: 'plain' });
    await queue.add('later', data, { jobId: 'later', delay: 500 });
    await queue.add('retried', data, { jobId: 'retried', attempts: 3, backoff: { type: 'fixed', delay: 100 } });
    await queue.add('doomed', data, { jobId: 'doomed', attempts: 2, priority: 1 });
    console.log('queued', await queue.count());
  },

  async flow() {
    const data = { from: copy };
    const flows = new FlowProducer(options);
    const children = ['a', 'b'].map((name) => ({ name, data, queueName: 'lines' }));
    await flows.add({ name: 'flow', data, queueName: 'invoices', opts: { jobId: 'flow' }, children });
    console.log('flow', await queue.getJobState('flow'));
    await flows.close();
  },

  // Works until each job named on the command line has been announced as finished.
  async work() {
    const events = new QueueEvents('invoices', { ...options, lastEventId: '0' });
    const ids = process.argv.slice(3);
    const unfinished = new Set(ids);
    const finished = new Promise((resolve) => {
      /** @type {(event: {jobId: string}) => void} */
      const note = ({ jobId }) => void (unfinished.delete(jobId) && unfinished.size === 0 && resolve(null));
      events.on('completed', note).on('failed', note);
    });
    const workers = ['invoices', 'lines'].map((name) => new Worker(name, perform, { ...options, concurrency: 2 }));
    await finished;
    for (const id of ids) {
      const job = await Job.fromId(queue, id);
      console.log(id, await job?.getState(), job?.returnvalue ?? job?.failedReason);
    }
    await Promise.all([events, ...workers].map((each) => each.close()));
  },
};

await steps[process.argv[2]]();
await queue.close();
await connection.quit();
