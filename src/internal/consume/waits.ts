// Tells a handler that waits for its own consumer to stop from one that is at work.
import * as Context from "effect/Context"
import * as Fiber from "effect/Fiber"
import * as Supervisor from "effect/Supervisor"

type AnyFiber = Fiber.Fiber<unknown, unknown>

/** Keeps which fibers a handler, or a fiber that it has forked, is waiting for. */
export class Waits implements Supervisor.Supervisor {
  readonly #awaited = new WeakMap<AnyFiber, Iterable<unknown>>()

  /** The context, with this beside any Supervisor that it has. */
  install(context: Context.Context<never>): Context.Context<never> {
    const outer = Context.get(context, Supervisor.Supervisor)
    return Context.add(context, Supervisor.Supervisor, outer === undefined ? this : Supervisor.combine(outer, this))
  }

  /** Whether the fiber is such a one, or waits for one through any chain of fibers. */
  leadsTo(start: AnyFiber, isGoal: (fiber: AnyFiber) => boolean): boolean {
    const reached = new Set([start])
    for (const fiber of reached) {
      if (isGoal(fiber)) return true
      for (const next of this.#awaited.get(fiber) ?? []) if (Fiber.isFiber(next)) reached.add(next)
    }
    return false
  }

  onBlock(fiber: AnyFiber, blockedOn: object | undefined): void {
    if (blockedOn === undefined) return
    if (Fiber.isFiber(blockedOn)) this.#awaited.set(fiber, [blockedOn])
    else if (blockedOn instanceof Set || Array.isArray(blockedOn)) this.#awaited.set(fiber, blockedOn)
  }

  onUnblock(fiber: AnyFiber): void {
    this.#awaited.delete(fiber)
  }

  onStart(): void {}

  onEnd(): void {}
}
