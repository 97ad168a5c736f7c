// The last stage of `Consumer.stream`: deliveries that the user settles.
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import type { BrokerError } from "../../BrokerError.ts"
import type * as Consumer from "../../Consumer.ts"
import type { Delivery } from "../../Delivery.ts"
import type { Failure } from "../../Failure.ts"
import type * as WorkQueue from "../../WorkQueue.ts"
import type { Broker } from "../connection/core.ts"
import { checked } from "../options.ts"
import type { Work } from "./decode.ts"
import type { Job } from "./job.ts"
import { ofFailure, succeeded } from "./outcome.ts"
import { startPipeline } from "./pipeline.ts"
import { settingsOf } from "./settings.ts"
import type { Settler } from "./settle.ts"

class Message<A> implements Consumer.Message<A> {
  readonly body: A
  readonly delivery: Delivery
  readonly #job: Job
  readonly #settler: Settler

  constructor({ body, delivery, job }: Work<A>, settler: Settler) {
    this.body = body
    this.delivery = delivery
    this.#job = job
    this.#settler = settler
    if (job.stage === "taken") job.stage = "running"
  }

  get ack(): Effect.Effect<boolean> {
    return Effect.sync(() => this.#settler.settle(this.#job, succeeded))
  }

  get fail(): (failure: Failure) => Effect.Effect<boolean> {
    return (failure) => Effect.sync(() => this.#settler.settle(this.#job, ofFailure(failure)))
  }
}

export const manualStream = <A, R>(
  queue: WorkQueue.WorkQueue<A, R, unknown>,
  options: Consumer.StreamOptions
): Stream.Stream<Consumer.Message<A>, BrokerError, Broker | R> =>
  Stream.unwrap(
    Effect.gen(function* () {
      const pipeline = yield* startPipeline(queue, yield* checked(() => settingsOf(options, 1)), true)
      const { settler } = pipeline.parts
      const pull = Effect.map(
        pipeline.pull,
        Arr.map((work) => new Message(work, settler))
      )
      return Stream.fromPull(Effect.succeed(Effect.raceFirst(pull, pipeline.failure)))
    })
  )
