// RabbitMQ can stop reading a channel for over a minute while heartbeats go on, as when a quorum queue changes its
// leader under the channel's first publish. Once a few hundred messages wait there, it stops reading the connection too.
// Invariant: neither is given up while a publish on it has neither timed out nor been interrupted.
import * as Effect from "effect/Effect"
import { withChannel } from "../connection/declarer.ts"
import { isFlowing, type Link } from "../connection/link.ts"
import type { Place } from "../runtime/chain.ts"
import type { Runtime, Timed } from "../runtime/runtime.ts"
import type { Connection } from "../transport/transport.ts"

const BEAT_MILLIS = 2000
const BEATS_TO_DOUBT = 2
const BEATS_TO_STALL = 4
const OPEN_WITHIN_MILLIS = 5000
const SLOWEST_BYTES_PER_SECOND = 32 * 1024

export interface PulseOptions {
  readonly runtime: Runtime
  /** Whether the broker should be confirming now. */
  readonly owed: () => boolean
  /** Succeeds when the broker has read all that the channel sent. */
  readonly ping: Effect.Effect<void, unknown>
  readonly onChange: () => void
}

/** Tells a channel that is not read from one whose confirms are slow: the second still answers a ping. */
export class Pulse implements Timed {
  deadline = 0
  armed: Place<Timed> | undefined = undefined
  readonly #options: PulseOptions
  #silentBeats = 0

  constructor(options: PulseOptions) {
    this.#options = options
  }

  /** A ping is out. What was sent now would wait behind it, and then fail with its outcome unknown. */
  get doubtful(): boolean {
    return this.#silentBeats >= BEATS_TO_DOUBT
  }

  get stalled(): boolean {
    return this.#silentBeats >= BEATS_TO_STALL
  }

  /** Waits for the next beat, if a confirm is owed. */
  watch(): void {
    if (this.armed === undefined && this.#options.owed()) this.#options.runtime.arm(this, BEAT_MILLIS)
  }

  reset(): void {
    this.#silentBeats = 0
  }

  expire(): void {
    const { onChange, owed, ping, runtime } = this.#options
    if (!owed()) this.reset()
    else if (++this.#silentBeats === BEATS_TO_DOUBT) runtime.fork(Effect.map(ping, () => (this.reset(), onChange())))
    onChange()
  }
}

/** Hears of a channel that was given up with this many bytes unconfirmed. */
export type OnStall = (connection: Connection, bytes: number) => void

export interface Traffic {
  /** How many confirms have come, on any channel. */
  readonly confirms: () => number
  /** The bytes of the bodies that may still be on their way. */
  readonly bytes: () => number
  /** Ends when nobody waits for a confirm and no alarm explains the silence. */
  readonly unneeded: Effect.Effect<unknown>
}

/** Closes the connection, for the link to replace, if it opens no channel and shows no other sign of life in time. */
export const closeIfStalled = (link: Link, connection: Connection, traffic: Traffic): Effect.Effect<void> => {
  const silence: Effect.Effect<boolean> = Effect.suspend(() => {
    const [state, confirms] = [link.state, traffic.confirms()]
    // The request for a channel waits behind every body on the socket.
    const patience = OPEN_WITHIN_MILLIS + (1000 * traffic.bytes()) / SLOWEST_BYTES_PER_SECOND
    // In two halves: after a blocked event loop, a single timer would fire before the broker's answer is read.
    const half = Effect.delay(patience / 2)
    return Effect.flatMap(half(half(traffic.unneeded)), () =>
      link.state === state && traffic.confirms() === confirms ? Effect.succeed(true) : silence
    )
  })
  return Effect.raceFirst(Effect.as(Effect.ignore(withChannel(connection, () => Effect.void)), false), silence).pipe(
    Effect.flatMap((silent) =>
      silent && isFlowing(link.state) && link.state.connection === connection
        ? Effect.andThen(
            Effect.logWarning("RabbitMQ has stopped reading the publishing connection. Replacing it"),
            connection.close
          )
        : Effect.void
    )
  )
}
