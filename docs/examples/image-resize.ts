// A worker that resizes images: one job succeeds, one needs a retry, and one becomes a dead letter.
import { Config, Console, Deferred, Effect, Layer, References, Schedule, Schema } from "effect"
import {
  Broker,
  Consumer,
  DeadLetters,
  type Delivery,
  Permanent,
  Publisher,
  Transient,
  WorkQueue
} from "effect-rabbitmq"
import { MemoryBroker } from "effect-rabbitmq/testing"

const Job = Schema.Struct({ file: Schema.String, width: Schema.Int })

const Resize = WorkQueue.make("image_resize_example", {
  schema: Job,
  retry: { delays: ["1 second", "10 seconds", "1 minute"] },
  deadLetter: "annotated"
})

// Stands in for the real work. The kind of failure decides what becomes of the message.
const resize = Effect.fn(function* ({ file, width }: typeof Job.Type, { retryCount }: Delivery) {
  if (!file.endsWith(".jpg")) {
    yield* Console.log(`${file}: not an image, so no retry can help`)
    return yield* new Permanent({ message: "not an image" })
  }
  if (file === "beach.jpg" && retryCount === 0) {
    yield* Console.log(`${file}: storage timed out, so it waits a second in a retry queue`)
    return yield* new Transient({ message: "storage timed out" })
  }
  yield* Console.log(`${file}: resized to ${width} px${retryCount > 0 ? ` on retry ${retryCount}` : ""}`)
})

const story = Effect.gen(function* () {
  yield* Console.log("Publishing cat.jpg, beach.jpg and notes.txt\n")
  yield* Publisher.publish(Resize, { file: "cat.jpg", width: 320 })
  const beach = yield* Publisher.publish(Resize, { file: "beach.jpg", width: 1024 })
  const notes = yield* Publisher.publish(Resize, { file: "notes.txt", width: 320 })

  // A real worker runs until a signal interrupts it. This one is interrupted, and drains, after its last job.
  const last = yield* Deferred.make<void>()
  const worker = Consumer.run(Resize, (job, delivery) =>
    Effect.andThen(
      resize(job, delivery),
      delivery.messageId === beach ? Deferred.succeed(last, undefined) : Effect.void
    )
  )
  yield* Effect.raceFirst(worker, Deferred.await(last))

  const letters = yield* DeadLetters.peek(Resize, { filter: ({ messageId }) => messageId === notes }).pipe(
    Effect.repeat({
      until: (found) => found.length > 0,
      schedule: Schedule.spaced("100 millis")
    })
  )
  for (const { attempts, body, error } of letters) {
    const job = new TextDecoder().decode(body)
    yield* Console.log(`\nThe dead-letter queue keeps ${job} after ${attempts} attempt: ${error?.message}`)
  }
})

const BrokerLayer = Layer.unwrap(
  Effect.gen(function* () {
    const url = yield* Config.String("RABBITMQ_URL").pipe(Config.withDefault(""))
    if (url.trim() !== "") return Broker.layerConfig()
    yield* Console.log("RABBITMQ_URL is not set, so this runs on the in-memory broker.")
    return MemoryBroker.layer()
  })
)

await story.pipe(
  Effect.provide(BrokerLayer),
  // The library logs each retry and dead letter too, which would tell the story twice.
  Effect.provideService(References.MinimumLogLevel, "Fatal"),
  Effect.catch((error) =>
    Effect.andThen(
      Console.error(error.message),
      Effect.sync(() => (process.exitCode = 1))
    )
  ),
  Effect.runPromise
)
