import * as Effect from "effect/Effect"

/**
 * Lets fibers wait for a condition on mutable state. Whoever changes the state calls `changed`, which costs nothing
 * while nobody waits. Listeners run in a microtask: never inside the change, and once for a burst of them.
 */
export class Watch {
  readonly #listeners = new Set<() => void>()
  #scheduled = false

  changed(): void {
    if (this.#scheduled || this.#listeners.size === 0) return
    this.#scheduled = true
    queueMicrotask(this.#notify)
  }

  /** Returns the function that stops listening. */
  listen(listener: () => void): () => void {
    this.#listeners.add(listener)
    return () => void this.#listeners.delete(listener)
  }

  /** Waits until `read` gives something other than `false` or `undefined`. */
  until<A>(read: () => A | false | undefined): Effect.Effect<A> {
    return Effect.callback<A>(
      (resume) => {
        const check = (): void => {
          const value = read()
          if (value === false || value === undefined) return
          stop()
          resume(Effect.succeed(value))
        }
        const stop = this.listen(check)
        check()
        return Effect.sync(stop)
      },
      { blockedOn: this }
    )
  }

  readonly #notify = (): void => {
    this.#scheduled = false
    for (const listener of Array.from(this.#listeners)) if (this.#listeners.has(listener)) listener()
  }
}
