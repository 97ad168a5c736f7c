// Publishes and consumes a million messages, and prints its memory after each tenth of either.
import { Effect, Logger, Schema, Stream } from "effect"
import { Broker, Consumer, Publisher, Transient, WorkQueue } from "effect-rabbitmq"

const [url, mode] = process.argv.slice(2)
const TOTAL = 1_000_000
const CHUNK = 2000
const Jobs = WorkQueue.make("jobs", { schema: Schema.Int, type: "classic", retry: { delays: [10] } })

const samples = []
const sampleAt = (count) => {
  if (count % (TOTAL / 10) !== 0) return
  // The second collection frees the buffers that the first found dead.
  gc()
  gc()
  const { arrayBuffers, heapUsed } = process.memoryUsage()
  samples.push(heapUsed + arrayBuffers)
}

let handled = 0
const untilHandled = (count) =>
  Effect.suspend(() => (handled >= count ? Effect.void : Effect.delay(untilHandled(count), 2)))

const handler = (id, { retryCount }) =>
  id % 100 === 0 && retryCount === 0 ? new Transient() : Effect.sync(() => sampleAt(++handled))

const chunk = (index) =>
  Effect.map(mode === "backlog" ? Effect.void : untilHandled((index - 2) * CHUNK), () => {
    sampleAt((index + 1) * CHUNK)
    return Array.from({ length: CHUNK }, (_, offset) => index * CHUNK + offset)
  })

const publish = Stream.range(0, TOTAL / CHUNK - 1).pipe(
  Stream.mapEffect(chunk),
  Stream.flattenIterable,
  Stream.run(Publisher.sink(Jobs, { persistent: false, timeout: "2 minutes" }))
)

// A key for each message shows that keys are forgotten.
const options = {
  concurrency: 64,
  prefetch: 512,
  timeout: "1 hour",
  ...(mode !== "backlog" && { orderBy: (id) => id })
}
const consume = Effect.raceFirst(Consumer.run(Jobs, handler, options), untilHandled(TOTAL))

await Effect.all([publish, consume], { concurrency: mode === "backlog" ? 1 : 2 }).pipe(
  Effect.provide(Broker.layer({ url })),
  Effect.provide(Logger.layer([])),
  Effect.runPromise
)
console.log(JSON.stringify({ handled, samples }))
