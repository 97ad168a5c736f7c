// Keeps a consumer subscribed: one session after another, through reconnects, broker cancels and pauses.
import * as Effect from "effect/Effect"
import type { BrokerError } from "../../BrokerError.ts"
import type { Topology } from "../../Topology.ts"
import type { Core } from "../connection/core.ts"
import { backoff } from "../runtime/backoff.ts"
import type { Runtime } from "../runtime/runtime.ts"
import { connectionLost } from "../transport/errors.ts"
import type { Channel, Connection } from "../transport/transport.ts"
import { Session, type SessionOptions } from "./session.ts"

const SET_UP_MILLIS = 30_000
const HELD_MILLIS = 5000

export interface SubscriptionOptions extends SessionOptions {
  readonly core: Core
  readonly runtime: Runtime
  readonly topology: Topology | undefined
  readonly onError: (error: BrokerError) => void
}

export class Subscription {
  /** The one that serves, and those that are retiring. */
  readonly sessions: Set<Session> = new Set()
  /** Whether it has ever been subscribed. */
  established = false
  readonly #options: SubscriptionOptions
  #prefetch: number
  #serving: Session | undefined

  constructor(options: SubscriptionOptions) {
    this.#options = options
    this.#prefetch = options.prefetch
  }

  get consuming(): boolean {
    return this.#serving !== undefined && this.#serving.subscribed && !this.#serving.retiring
  }

  /** Whether a cancel is still on its way. */
  get cancelling(): boolean {
    return !this.#options.singleActive && [...this.sessions].some((session) => session.retiring && session.subscribed)
  }

  /** Sends the settlements that wait for the end of this turn. */
  flush(): void {
    for (const session of this.sessions) session.flush()
  }

  /** Retires the session that serves. The next has this prefetch; with 0 there is none. */
  setPrefetch(prefetch: number): void {
    if (prefetch === this.#prefetch) return
    this.#prefetch = prefetch
    for (const session of this.sessions) session.retire()
    this.#options.core.watch.changed()
  }

  /** Fails when trying again is of no use: the Broker has ended, a definition conflicts, or it never worked. */
  get run(): Effect.Effect<never, BrokerError> {
    const { core, onError, queue, runtime } = this.#options
    let failures = 0
    return Effect.forever(
      Effect.gen({ self: this }, function* () {
        yield* core.watch.until(() => this.#prefetch > 0)
        const connection = yield* core.consuming.next
        const since = runtime.now()
        const result = yield* Effect.result(this.#serve(connection))
        if (result._tag === "Success" || runtime.now() - since >= HELD_MILLIS) failures = 0
        if (result._tag === "Success") return
        const error = result.failure
        if (error.reason._tag === "Conflict" || (!this.established && !error.isRetryable)) return yield* error
        onError(error)
        // Where the connection is lost, the link does the logging and the waiting.
        const { state } = core.consuming
        if (state._tag !== "Up" || state.connection !== connection) return
        runtime.log(Effect.logWarning(`The consumer of "${queue}" stopped, and will subscribe again. ${error.message}`))
        yield* Effect.sleep(backoff(failures++, 250, 5000))
      }),
      { disableYield: true }
    )
  }

  #serve(connection: Connection): Effect.Effect<void, BrokerError> {
    if (this.#prefetch === 0) return Effect.void
    const { core, queue, runtime, topology } = this.#options
    const session = new Session({ ...this.#options, prefetch: this.#prefetch })
    const changed = Effect.sync(() => core.watch.changed())
    const close = Effect.ensuring(
      session.close,
      Effect.andThen(
        Effect.sync(() => this.sessions.delete(session)),
        changed
      )
    )
    const retire = session.cancel.pipe(Effect.andThen(changed), Effect.andThen(session.settled), Effect.ensuring(close))
    this.sessions.add(session)
    // All of it first, also after a reconnect: a nack into a route that went missing meanwhile would hide the message.
    // A pause is no exception, since that is when an operator replaces a queue.
    const declare = (channel: Channel): Effect.Effect<void, BrokerError> =>
      topology === undefined ? Effect.void : core.declarer.declareOn(channel, topology)
    return session.subscribe(connection, declare).pipe(
      Effect.timeoutOrElse({
        duration: SET_UP_MILLIS,
        orElse: () => Effect.fail(connectionLost(`The broker did not answer while "${queue}" was being set up`))
      }),
      Effect.flatMap(() => {
        this.#serving = session
        this.established = true
        core.watch.changed()
        return session.served
      }),
      Effect.onError(() => close),
      // A pause must not wait for slow handlers to end before a resume can subscribe again.
      Effect.map(() => void runtime.fork(retire))
    )
  }
}
