// Many publishes from one fiber, pipelined: no fiber and no Effect for each, and a bounded number unanswered.
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Publisher from "../../Publisher.ts"
import { type Progress, PublishError, type Reason } from "../../PublishError.ts"
import { Chain, type Place } from "../runtime/chain.ts"
import { resultNow } from "../runtime/eager.ts"
import { Watch } from "../runtime/watch.ts"
import { type AnyOptions, encode } from "./prepare.ts"
import type { Ticket } from "./request.ts"
import { Sender } from "./sender.ts"

export type OptionsFor<A> = AnyOptions | ((value: A, index: number) => AnyOptions)

/** Encoded bodies that wait here, beyond those that the lane has sent. */
const MAX_PENDING_BYTES = 32 * 1024 * 1024

/** A list of failures stays small whatever the input. */
const MAX_FAILURES = 1000

export class Bulk<A, R> {
  readonly #target: Publisher.Target<A, R>
  readonly #options: OptionsFor<A>
  readonly #sender: Sender<A, R>
  readonly #window: number
  readonly #watch = new Watch()
  readonly #tickets = new Chain<Ticket>()
  readonly #failed: Array<Progress["failed"][number]> = []
  #attempted = 0
  #confirmed = 0
  #pendingBytes = 0
  #halted = false

  constructor(target: Publisher.Target<A, R>, options: OptionsFor<A>, context: Context.Context<never>) {
    this.#target = target
    this.#options = options
    this.#sender = new Sender(target, context)
    const packs = target._tag === "WorkQueue" && target.packing !== undefined
    this.#window = this.#sender.core.settings.maxUnconfirmed * (packs ? 4 : 1)
  }

  /** Sends the values as room allows. An item's own fault does not stop the rest; the connection's does. */
  offer(values: Iterable<A>): Effect.Effect<void, never, R> {
    const iterator = values[Symbol.iterator]()
    const next = (): Effect.Effect<void, never, R> => {
      for (let turn = 0; !this.#halted; turn++) {
        if (!this.#hasRoom())
          return Effect.flatMap(
            this.#watch.until(() => this.#halted || this.#hasRoom()),
            next
          )
        if (turn === this.#window) return Effect.flatMap(Effect.yieldNow, next)
        const item = iterator.next()
        if (item.done === true) break
        const encoded = encode(this.#target, item.value)
        const result = resultNow(encoded)
        if (result !== undefined) this.#send(item.value, result)
        else return Effect.flatMap(Effect.exit(encoded), (exit) => (this.#send(item.value, exit), next()))
      }
      return Effect.void
    }
    return Effect.suspend(next)
  }

  get failed(): boolean {
    return this.#failed.length > 0
  }

  get firstFailure(): Effect.Effect<unknown> {
    return this.#watch.until(() => this.failed)
  }

  /** Waits for every answer. Gives the number confirmed, or fails with the first item that failed. */
  get finish(): Effect.Effect<number, PublishError> {
    return Effect.flatMap(
      this.#watch.until(() => this.#pending === 0),
      () => {
        const failed = this.#failed.toSorted((a, b) => a.index - b.index)
        if (failed[0] === undefined) return Effect.succeed(this.#confirmed)
        const progress = { attempted: this.#attempted, confirmed: this.#confirmed, failed }
        return new PublishError({ destination: this.#sender.destination, reason: failed[0].reason, progress })
      }
    )
  }

  cancel(): void {
    // The last first, so that taking one out never lets the next be sent.
    for (const ticket of [...this.#tickets].toReversed()) ticket.cancel()
  }

  get #pending(): number {
    return this.#attempted - this.#confirmed - this.#failed.length
  }

  #hasRoom(): boolean {
    return this.#pending < this.#window && this.#pendingBytes < MAX_PENDING_BYTES
  }

  #send(value: A, encoded: Exit.Exit<Uint8Array, unknown>): void {
    const options = typeof this.#options === "function" ? this.#options(value, this.#attempted) : this.#options
    const index = this.#attempted++
    const size = Exit.isSuccess(encoded) && encoded.value instanceof Uint8Array ? encoded.value.length : 0
    let answered = false
    let place: Place<Ticket> | undefined
    this.#pendingBytes += size
    const ticket = this.#sender.send(value, encoded, options, (reason) => {
      answered = true
      place?.leave()
      this.#pendingBytes -= size
      if (reason === undefined) this.#confirmed++
      else this.#fail(index, reason)
      this.#watch.changed()
    })
    if (ticket !== undefined && !answered) place = this.#tickets.add(ticket)
  }

  #fail(index: number, reason: Reason): void {
    this.#failed.push({ index, reason })
    this.#halted ||=
      reason._tag === "NotSent" || reason._tag === "OutcomeUnknown" || this.#failed.length >= MAX_FAILURES
  }
}
