// Everything that leaves through the publishing connection: applications' publishes, and consumers' copies.
import * as Effect from "effect/Effect"
import type { BrokerError } from "../../BrokerError.ts"
import { NotSent } from "../../PublishError.ts"
import { isFlowing } from "../connection/link.ts"
import { briefly } from "../runtime/grace.ts"
import { Watch } from "../runtime/watch.ts"
import { closed } from "../transport/errors.ts"
import { Lane, type LaneOptions } from "./lane.ts"
import type { Done, Request, Ticket } from "./request.ts"
import { closeIfStalled, type OnStall } from "./stall.ts"

/** A connection has about 2,000 channels. Past this many lanes, idle ones give theirs up. */
const MAX_IDLE_LANES = 256

export class Outbound {
  readonly #options: LaneOptions
  readonly #lanes = new Map<string, Lane>()
  readonly #watch = new Watch()
  #closed: BrokerError | undefined
  /** Sent on channels that were replaced, and not yet known to have been read. */
  #givenUpBytes = 0

  constructor(options: LaneOptions) {
    this.#options = options
  }

  /** `now` saves a look at the clock for a caller that has just had one. */
  send(request: Request, done: Done, now?: number): Ticket {
    if (this.#closed !== undefined) {
      done(new NotSent({ message: `it was not sent. ${this.#closed.message}`, cause: this.#closed }))
      return { cancel: () => {} }
    }
    const { exchange } = request.message
    return (this.#lanes.get(exchange) ?? this.#open(exchange)).send(request, done, now)
  }

  linkChanged(): void {
    for (const lane of this.#lanes.values()) lane.linkChanged()
    this.#watch.changed()
  }

  /** Waits a moment for the answers that can still come, fails the other publishes, and closes the channels. */
  get close(): Effect.Effect<void> {
    const { link } = this.#options
    const deaf = (): boolean => !isFlowing(link.state)
    const busy = (): boolean => [...this.#lanes.values()].some((lane) => lane.busy)
    return Effect.flatMap(briefly(this.#watch.until(() => deaf() || !busy())), () => {
      const error = (this.#closed = closed())
      const answering = !deaf() && !busy()
      const closing = [...this.#lanes.values()].map((lane) => lane.close(error))
      return answering ? Effect.all(closing, { discard: true }) : Effect.void
    })
  }

  #open(exchange: string): Lane {
    for (const [name, lane] of this.#lanes) {
      if (this.#lanes.size < MAX_IDLE_LANES) break
      if (!lane.busy && this.#lanes.delete(name)) lane.close(closed())
    }
    const lane = new Lane(this.#options, () => this.#watch.changed(), this.#onStall)
    this.#lanes.set(exchange, lane)
    return lane
  }

  #total(of: (lane: Lane) => number): number {
    return this.#lanes.values().reduce((sum, lane) => sum + of(lane), 0)
  }

  readonly #onStall: OnStall = (connection, bytes) => {
    const { link, runtime } = this.#options
    if (!link.reopens) return
    this.#givenUpBytes += bytes
    const probe = closeIfStalled(link, connection, {
      confirms: () => this.#total((lane) => lane.confirms),
      bytes: () => this.#givenUpBytes + this.#total((lane) => lane.sentBytes),
      unneeded: this.#watch.until(() => isFlowing(link.state) && this.#total((lane) => lane.awaited) === 0)
    })
    runtime.fork(Effect.map(probe, () => void (this.#givenUpBytes -= bytes)))
  }
}
