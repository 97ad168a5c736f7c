// The bridge from the plain calls that run for every message back to Effect: its Clock, its loggers, its fibers.
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import type * as Scope from "effect/Scope"
import { Chain, type Place } from "./chain.ts"

/** Something that can run out of time. `Runtime.arm` owns the two fields. */
export interface Timed {
  deadline: number
  armed: Place<Timed> | undefined
  expire(): void
}

export const disarm = (timed: Timed): void => {
  timed.armed?.leave()
  timed.armed = undefined
}

export class Runtime {
  readonly context: Context.Context<never>
  readonly clock: Clock.Clock
  readonly #scope: Scope.Scope
  // Deadlines of one length expire in the order in which they were set, so one sleeping fiber serves them all.
  readonly #armed = new Map<number, Chain<Timed>>()

  constructor(context: Context.Context<never>, scope: Scope.Scope) {
    this.context = context
    this.clock = Context.get(context, Clock.Clock)
    this.#scope = scope
  }

  /** Milliseconds on a clock that never jumps. */
  now(): number {
    return Number(this.clock.monotonicTimeNanosUnsafe()) / 1e6
  }

  /** Starts at once, and ends with the scope at the latest. */
  fork<A, E>(effect: Effect.Effect<A, E>): Fiber.Fiber<A, E> {
    return Fiber.runIn(Effect.runForkWith(this.context)(effect), this.#scope)
  }

  /** Logs in a fiber of its own, so that a logger that throws harms nothing. */
  log(line: Effect.Effect<void>): void {
    Effect.runForkWith(this.context)(line)
  }

  /** Calls `expire` after `millis`, unless it is disarmed or armed anew first. */
  arm(timed: Timed, millis: number, now: number = this.now()): void {
    disarm(timed)
    if (millis === Infinity) return
    timed.deadline = now + millis
    const swept = this.#armed.get(millis)
    const armed = swept ?? new Chain<Timed>()
    timed.armed = armed.add(timed)
    if (swept !== undefined) return
    this.#armed.set(millis, armed)
    this.fork(this.#sweep(millis, armed, timed.deadline - this.now()))
  }

  #sweep(millis: number, armed: Chain<Timed>, wait: number): Effect.Effect<void> {
    return Effect.flatMap(Effect.sleep(wait), () => {
      const now = this.now()
      for (let timed; (timed = armed.first?.item) !== undefined;) {
        // Timers are no finer than this, and the rounding of a float must not make a deadline miss its turn.
        if (timed.deadline - now > 0.001) return this.#sweep(millis, armed, timed.deadline - now)
        disarm(timed)
        timed.expire()
      }
      this.#armed.delete(millis)
      return Effect.void
    })
  }
}
