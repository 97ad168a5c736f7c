// The process of one contender: it loads one client, and does each trial that it is sent.
import { jobs } from "./job.mjs"
import { publishWith } from "./peers/plumbing.mjs"

const [module, preload] = process.argv.slice(2)
if (preload) await import(preload)
const loading = performance.now()
const { connect } = await import(module)
const importMillis = performance.now() - loading

/** Milliseconds on a clock that all processes share. */
const now = () => Number(process.hrtime.bigint()) / 1e6

// Sampled, because Linux starts a child's maxRSS at its parent's size.
let peak = 0
const peakKiB = () => (peak = Math.max(peak, process.memoryUsage.rss() / 1024))
setInterval(peakKiB, 100).unref()

/** A handler that counts, and sleeps the same seeded times in every contender. */
const counting = ({ count, sleeps }) => {
  const { promise, resolve } = Promise.withResolvers()
  let handled = 0
  let seed = 1
  let halfwayRss = 0
  const onMessage = () => {
    if (++handled === count >> 1) halfwayRss = peakKiB()
    if (handled === count) resolve({ growth: peakKiB() / halfwayRss })
    return sleeps ? 1 + ((seed = (seed * 48_271) % 2_147_483_647) % 50) : 0
  }
  return { onMessage, all: promise }
}

const publish = async (client, work) => {
  const many = { ...work, valueAt: jobs(work.bytes) }
  if (client.publishMany) await client.publishMany(work.queues[0], many)
  else await publishWith(await client.sender(work.delayQueue ?? work.queues[0]), many)
}

const consume = async (client, work, start = client.consume) => {
  const { all, onMessage } = counting(work)
  await Promise.all(work.queues.map((queue) => start({ ...work, queue, onMessage })))
  return all
}

const trials = {
  consume,
  publish,
  replay: (client, work) => consume(client, work, client.replay),
  through: (client, work) => Promise.all([consume(client, work), publish(client, work)]),
  latency: async (client, work) => {
    const valueAt = jobs(work.bytes)
    const send = await client.sender(work.queues[0])
    let arrival
    await client.consume({ ...work, queue: work.queues[0], onMessage: () => arrival.resolve(now()) })
    const times = []
    for (let index = 0; index < work.count; index++) {
      arrival = Promise.withResolvers()
      const sent = now()
      const [arrived] = await Promise.all([arrival.promise, send(valueAt(index))])
      times.push(arrived - sent)
    }
    // The first few include the set-up of channels.
    const sorted = times.slice(20).sort((a, b) => a - b)
    return { p50: sorted[Math.floor(sorted.length * 0.5)], p99: sorted[Math.floor(sorted.length * 0.99)] }
  },
  reconnect: async (client, work) => {
    const { promise, resolve } = Promise.withResolvers()
    const onMessage = (job) => void (job.job_id.endsWith("1") && resolve({ handledAt: now() }))
    await client.consume({ ...work, queue: work.queues[0], onMessage })
    return promise
  }
}

let client
process.on("message", async (work) => {
  if (work === "close") {
    await client.close()
    return process.send({})
  }
  client = await connect(work.url, work)
  const cpu = process.cpuUsage()
  const startedAt = now()
  const result = await trials[work.kind](client, work)
  const { system, user } = process.cpuUsage(cpu)
  process.send({
    ...result,
    startedAt,
    endedAt: now(),
    cpuMicros: user + system,
    peakKiB: peakKiB()
  })
})
process.on("disconnect", () => process.exit())
process.send({ importMillis, peakKiB: peakKiB() })
