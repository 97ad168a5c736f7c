// Sends dead letters home: a confirmed copy first, the ack second. One batch is fetched while the last is confirmed.
import * as Effect from "effect/Effect"
import type { BrokerError } from "../../BrokerError.ts"
import type * as DeadLetters from "../../DeadLetters.ts"
import { PublishError } from "../../PublishError.ts"
import type { Core } from "../connection/core.ts"
import { copyOf, originMarks } from "../format/copy.ts"
import { Courier } from "./courier.ts"
import { deathOf } from "./letter.ts"
import type { Held } from "./scan.ts"
import type { Selection } from "./select.ts"

/** Under a rate, a batch is what this many seconds allow, so that nothing waits unacked for long. */
const BATCH_SECONDS = 30
const TICK_MILLIS = 50

export class Replay {
  /** Copies that are confirmed. */
  done = 0
  readonly #core: Core
  readonly #selection: Selection
  readonly #courier: Courier
  readonly #rate: number
  readonly #onProgress: DeadLetters.ChangeOptions["onProgress"]
  #refused: Array<Held> = []
  #failure: PublishError | undefined
  #nextSendAt = -Infinity

  constructor(core: Core, selection: Selection, rate: number, onProgress: DeadLetters.ChangeOptions["onProgress"]) {
    this.#core = core
    this.#selection = selection
    this.#courier = new Courier(core.outbound, selection.scan.watch)
    this.#rate = rate
    this.#onProgress = onProgress
  }

  /** A message that can never be sent stays, and fails the replay only at the end: it must not block the others. */
  get run(): Effect.Effect<void, BrokerError | PublishError> {
    const { ended, next, scan } = this.#selection
    const sliceSize = Math.ceil((this.#rate * TICK_MILLIS) / 1000)
    return Effect.gen({ self: this }, function* () {
      while (!ended()) {
        if (scan.overdue) yield* Effect.andThen(this.#settle(0), scan.rewind)
        const matches = yield* next(Math.ceil(this.#rate * BATCH_SECONDS))
        if (matches.length === 0) yield* this.#settle(0)
        for (let from = 0; from < matches.length; from += sliceSize) {
          const slice = matches.slice(from, from + sliceSize)
          yield* this.#pace(slice.length)
          if (scan.failure !== undefined) return yield* scan.failure
          for (const held of slice) this.#send(held)
          yield* this.#settle(this.#rate < 1000 / TICK_MILLIS ? 0 : slice.length)
        }
      }
      yield* this.#settle(0)
      if (this.#failure !== undefined) return yield* this.#failure
    }).pipe(Effect.onError(() => Effect.andThen(this.#courier.close, this.#report)))
  }

  get #report(): Effect.Effect<void> {
    return Effect.suspend(() => this.#onProgress?.(this.#selection.progress(this.done)) ?? Effect.void)
  }

  #pace(count: number): Effect.Effect<void> {
    if (this.#rate === Infinity) return Effect.void
    const now = this.#core.runtime.now()
    // A timer that is a little late is made up for. A stall is not, since that would be a burst.
    const at = now - this.#nextSendAt > TICK_MILLIS ? now : this.#nextSendAt
    this.#nextSendAt = at + (count * 1000) / this.#rate
    return at > now ? Effect.sleep(at - now) : Effect.void
  }

  #send(held: Held): void {
    const { hand, message, tag } = held
    const { queue } = deathOf(message, this.#selection.scan.source)
    this.#courier.send({
      queue,
      messageFor: (route) => copyOf(message, route, originMarks(message.trail)),
      done: (reason) => {
        if (reason === undefined) {
          this.done++
          return hand.ack(tag)
        }
        this.#refused.push(held)
        if (this.#failure === undefined || (reason.isRetryable && !this.#failure.isRetryable)) {
          this.#failure = new PublishError({ reason, destination: queue })
        }
      }
    })
  }

  /** Waits until no more than `pending` copies are unanswered, and acks the originals of those that are confirmed. */
  #settle(pending: number): Effect.Effect<void, BrokerError | PublishError> {
    const { scan } = this.#selection
    return Effect.gen({ self: this }, function* () {
      yield* scan.watch.until(() => this.#courier.pending <= pending || scan.failure)
      scan.flush()
      if (scan.failure !== undefined) return yield* scan.failure
      yield* scan.keep(this.#refused.splice(0))
      if (this.#failure?.isRetryable === true) return yield* this.#failure
      yield* this.#report
    })
  }
}
