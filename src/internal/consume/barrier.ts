// Once 32 commands to a quorum queue are unanswered, the broker's side of a channel keeps further settlements to itself,
// and it drops those if the channel closes: handled messages come back. AMQP has no confirm for an ack, but a
// consume or a cancel is answered only after the commands before it, and by then the rest have been sent on.
import * as Effect from "effect/Effect"
import type { Channel, Incoming, Settlement } from "../transport/transport.ts"

/** Well below the broker's `quorum_commands_soft_limit`. */
const SAFE_FRAMES = 16

const TAG = "effect-rabbitmq.closing"

export class Barrier {
  #frames = 0
  #needed = false

  sent(settlements: ReadonlyArray<Settlement>): void {
    this.#frames += settlements.length
    // The close hands messages back as well as a nack does.
    this.#needed ||= this.#frames > SAFE_FRAMES && settlements.some(({ verdict }) => verdict !== "requeue")
  }

  /** The consumer's own cancel covers all that came before it. */
  cancelled(): void {
    this.#frames = 0
    this.#needed = false
  }

  /** Makes it safe to close. Gives the one message that the broker may have delivered meanwhile. */
  pass(channel: Channel, queue: string): Effect.Effect<ReadonlyArray<Incoming>> {
    const strays: Array<Incoming> = []
    if (!this.#needed) return Effect.succeed(strays)
    return channel
      .consume({ queue, tag: TAG, prefetch: 1, onMessage: (message) => void strays.push(message) })
      .pipe(Effect.andThen(channel.cancel(TAG)), Effect.match({ onSuccess: () => strays, onFailure: () => [] }))
  }
}
