// Compiled, never run. A line under @ts-expect-error that compiles is itself an error.
import { Context, Data, Effect, type Layer, Schema, Stream } from "effect"
import {
  type Broker,
  type BrokerError,
  Consumer,
  Failure,
  Permanent,
  type PublishError,
  Publisher,
  Requeue,
  Transient,
  WorkQueue
} from "effect-rabbitmq"
import { expectTypeOf } from "vitest"

class NoSuchAsset extends Data.TaggedError("NoSuchAsset") {}
class StorageDown extends Data.TaggedError("StorageDown") {}
class Storage extends Context.Service<Storage, string>()("Storage") {}

const Jobs = WorkQueue.make("jobs", { schema: Schema.Struct({ id: Schema.String }) })
declare const resize: Effect.Effect<void, NoSuchAsset | StorageDown, Storage>
const batch = { size: 2, within: 10 }

const partly = resize.pipe(Effect.catchTag("NoSuchAsset", (cause) => new Permanent({ cause })))
const fully = partly.pipe(Effect.catchTag("StorageDown", (cause) => new Transient({ cause })))

// @ts-expect-error nothing is classified
Consumer.run(Jobs, () => resize)
// @ts-expect-error StorageDown is not classified
Consumer.run(Jobs, () => partly)
// @ts-expect-error the same in a layer
Consumer.layer(Jobs, () => partly)
// @ts-expect-error the same in a batch
Consumer.runBatch(Jobs, () => partly, batch)
// @ts-expect-error the same in a batch's layer
Consumer.layerBatch(Jobs, () => partly, batch)
// @ts-expect-error a plain Error
Consumer.run(Jobs, () => Effect.fail(new Error()))
// @ts-expect-error only the tag of a failure
Consumer.run(Jobs, () => Effect.fail({ _tag: "Permanent" as const }))
// @ts-expect-error the UnknownError of a promise
Consumer.run(Jobs, () => Effect.tryPromise(async () => {}))
// @ts-expect-error a PublishError
Consumer.run(Jobs, (job) => Publisher.publish(Jobs, job))
// @ts-expect-error a promise is not an Effect
Consumer.run(Jobs, async () => {})
// @ts-expect-error settling by hand takes a classified error too
Stream.runForEach(Consumer.stream(Jobs), (message) => message.fail(new StorageDown()))
// @ts-expect-error these errors have no isRetryable
Failure.byRetryable(resize)

Consumer.run(Jobs, () => new Requeue())
Consumer.layerBatch(Jobs, () => fully, batch)
Consumer.runBatch(Jobs, () => Failure.transient(partly), batch)
Consumer.run(Jobs, (job) => Failure.byRetryable(Publisher.publish(Jobs, job)))
Consumer.run(Jobs, () => resize.pipe(Failure.permanentIf((error) => error._tag === "NoSuchAsset")))

// A handler's services are needed, and its Scope is not.
const handler = () => Effect.acquireRelease(fully, () => Effect.void)
type Needs = Broker.Broker | Storage
expectTypeOf(Consumer.run(Jobs, handler)).toEqualTypeOf<Effect.Effect<never, BrokerError.BrokerError, Needs>>()
expectTypeOf(Consumer.layer(Jobs, handler)).toEqualTypeOf<
  Layer.Layer<Consumer.Running, BrokerError.BrokerError, Needs>
>()
Consumer.run(Jobs, (job) => Effect.succeed(expectTypeOf(job).toEqualTypeOf<{ readonly id: string }>()))

expectTypeOf(Publisher.publish(Jobs, { id: "a" })).toEqualTypeOf<
  Effect.Effect<string, PublishError.PublishError, Broker.Broker>
>()
// @ts-expect-error not the queue's type
Publisher.publish(Jobs, { id: 1 })
// @ts-expect-error one id for many messages
Publisher.publishAll(Jobs, [], { messageId: "a" })
// @ts-expect-error a definition needs a schema or a codec
WorkQueue.make("jobs", {})
