// Knows when the program has come to rest: nothing is on the wire, no fiber can run, and none awaits real I/O.
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import type * as Supervisor from "effect/Supervisor"
import type { Core } from "../internal/connection/core.ts"
import { realSleep } from "../internal/runtime/grace.ts"
import type { Wire } from "../internal/transport/memory/wire.ts"
import { isTestClock } from "./clock.ts"

type AnyFiber = Fiber.Fiber<unknown, unknown>

/** The library puts acks and packs off by one turn of the event loop, and the wire takes another. */
const QUIET_TURNS = 3

export class Activity implements Supervisor.Supervisor {
  readonly #wire: Wire
  readonly #patience: number
  readonly #parents = new WeakMap<AnyFiber, AnyFiber>()
  /** The fibers that will go on by themselves, each with the real time at which it began to run or to wait. */
  readonly #running = new Map<AnyFiber, number>()
  readonly #sleeping = new Map<AnyFiber, number>()
  /** These wait for something outside Effect, which may be a promise or a server's next request. */
  readonly #outside = new Map<AnyFiber, number>()
  #events = 0

  constructor(wire: Wire, patience: number) {
    this.#wire = wire
    this.#patience = patience
  }

  onStart(fiber: AnyFiber, parent: AnyFiber | undefined): void {
    if (parent !== undefined) this.#parents.set(fiber, parent)
    this.#move(fiber, this.#running)
  }

  onEnd(fiber: AnyFiber): void {
    this.#move(fiber, undefined)
  }

  onBlock(fiber: AnyFiber, blockedOn: object | undefined): void {
    this.#move(fiber, blockedOn === undefined ? this.#outside : blockedOn === realSleep ? this.#sleeping : undefined)
  }

  onUnblock(fiber: AnyFiber): void {
    this.#move(fiber, this.#running)
  }

  /** Waits until only the Clock or the test can make anything happen. */
  rest(core: Core): Effect.Effect<void> {
    return Effect.callback<void>(
      (resume) => {
        let seen = -1
        let quiet = 0
        let traffic = -1
        let trafficAt = 0
        let interrupted = false
        const look = (): void => {
          if (interrupted) return
          const events = this.#events + this.#wire.traffic
          quiet = events === seen && !this.#anyRecent(this.#running) ? quiet + 1 : 0
          seen = events
          if (traffic !== this.#wire.traffic) [traffic, trafficAt] = [this.#wire.traffic, performance.now()]
          if (quiet < QUIET_TURNS) setImmediate(look)
          else if (this.#handlerWaits(core) || this.#othersWait(core, trafficAt)) setTimeout(look, 1)
          else resume(Effect.void)
        }
        look()
        return Effect.sync(() => (interrupted = true))
      },
      { blockedOn: this }
    )
  }

  #move(fiber: AnyFiber, to: Map<AnyFiber, number> | undefined): void {
    this.#events++
    if (!this.#running.delete(fiber) && !this.#outside.delete(fiber)) this.#sleeping.delete(fiber)
    to?.set(fiber, performance.now())
  }

  #anyRecent(fibers: ReadonlyMap<AnyFiber, number>, matters: (fiber: AnyFiber) => boolean = () => true): boolean {
    const oldest = performance.now() - this.#patience
    for (const [fiber, since] of fibers) if (since > oldest && matters(fiber)) return true
    return false
  }

  /** Such as a codec, or a forked publisher. One that polls for ever is given up when it has long moved no message. */
  #othersWait({ runtime }: Core, trafficAt: number): boolean {
    if (performance.now() - trafficAt >= this.#patience) return false
    // The live clock's timers look like I/O, and the library always has some.
    return this.#anyRecent(this.#sleeping) || (isTestClock(runtime.clock) && this.#anyRecent(this.#outside))
  }

  #handlerWaits({ consumers }: Core): boolean {
    const handlers = new Set([...consumers].flatMap(({ parts }) => [...parts.handlers.runs].map((run) => run.fiber)))
    const inHandler = (fiber: AnyFiber | undefined): boolean =>
      fiber !== undefined && (handlers.has(fiber) || inHandler(this.#parents.get(fiber)))
    return this.#anyRecent(this.#outside, inHandler)
  }
}
