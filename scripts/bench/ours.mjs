// The built package, as its manual advises, with every default on.
import { Effect, Exit, ManagedRuntime, Schema, Scope, Stream } from "effect"
import { Broker, Consumer, DeadLetters, Publisher, Transient, WorkQueue } from "effect-rabbitmq"

const schema = Schema.Struct({
  job_id: Schema.String,
  asset_id: Schema.String,
  width: Schema.Number,
  original_path: Schema.String
})

const handlerFor = (work) => (job) => {
  const millis = work.onMessage(job)
  if (work.forwardTo !== undefined) return new Transient({ message: "storage is down" })
  return millis > 0 ? Effect.sleep(millis) : Effect.void
}

const consumers = {
  run: (queue, work, options) => Consumer.run(queue, handlerFor(work), options),
  stream: (queue, work, { prefetch }) =>
    Stream.runForEach(Consumer.stream(queue, { prefetch }), (message) => {
      work.onMessage(message.body)
      return message.ack
    }),
  batch: (queue, work, { prefetch }) =>
    Consumer.runBatch(queue, (jobs) => Effect.sync(() => jobs.forEach(work.onMessage)), {
      size: prefetch / 2,
      within: "5 millis"
    }),
  ordered: (queue, work, options) => consumers.run(queue, work, { ...options, orderBy: (job) => job.asset_id }),
  guarded: (queue, work, options) =>
    consumers.run(queue, work, {
      ...options,
      timeout: "30 seconds",
      breaker: { failures: 10, cooldown: "30 seconds" },
      rateLimit: { messages: 10_000_000, per: "1 second" }
    })
}

function* values({ count, valueAt }) {
  for (let index = 0; index < count; index++) yield valueAt(index)
}

const publishers = {
  publish: (queue, { count, inFlight, valueAt }, options) => {
    let next = 0
    const fiber = Effect.gen(function* () {
      while (next < count) yield* Publisher.publish(queue, valueAt(next++), options)
    })
    return Effect.all(Array(inFlight).fill(fiber), { concurrency: "unbounded", discard: true })
  },
  publishAll: (queue, work) => Publisher.publishAll(queue, values(work)),
  sink: (queue, work) => Stream.run(Stream.fromIterable(values(work), { chunkSize: 256 }), Publisher.sink(queue))
}

export const connect = async (url, { definition, delay, variant = {} }) => {
  const { consume = "run", packing, publish = "publish" } = variant
  const define = (name) => WorkQueue.make(name, { schema, ...definition, packing })
  const runtime = ManagedRuntime.make(Broker.layer({ url }))
  const scope = await runtime.runPromise(Scope.make("parallel"))
  return {
    consume: (work) => {
      const consumer = consumers[consume](define(work.queue), work, {
        concurrency: work.concurrency,
        prefetch: work.prefetch
      })
      return runtime.runPromise(Effect.forkIn(consumer, scope, { startImmediately: true }))
    },
    replay: async (work) => {
      await runtime.runPromise(DeadLetters.replay(define(work.queue)))
      for (let index = 0; index < work.count; index++) work.onMessage()
    },
    publishMany: (name, work) => runtime.runPromise(publishers[publish](define(name), work, delay && { delay })),
    sender: (name) => {
      const queue = define(name)
      return (value) => runtime.runPromise(Publisher.publish(queue, value))
    },
    close: async () => {
      await runtime.runPromise(Scope.close(scope, Exit.void))
      await runtime.dispose()
    }
  }
}
