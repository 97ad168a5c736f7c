// Pausing. A paused consumer has no subscription, so it holds no messages that another worker could take.
import type { Parts } from "../consume/parts.ts"
import * as Metrics from "../telemetry/metrics.ts"

/** While `probing`, one message at a time is let in. */
export type BreakerState = "closed" | "open" | "probing"

export class Valve {
  readonly #parts: Parts
  readonly #gauge: Metrics.Handle
  #paused = false
  #breaker: BreakerState = "closed"
  #shut = false
  #counted = 0

  constructor(parts: Parts) {
    this.#parts = parts
    this.#gauge = Metrics.paused({ queue: parts.queue.name })
    this.#gauge.modifyUnsafe(0, parts.runtime.context)
  }

  get pausedBy(): "user" | "breaker" | undefined {
    if (this.#shut) return undefined
    return this.#paused ? "user" : this.#breaker === "closed" ? undefined : "breaker"
  }

  get breaker(): BreakerState {
    return this.#breaker
  }

  setPaused(paused: boolean): void {
    this.#paused = paused
    this.#apply()
  }

  setBreaker(state: BreakerState): void {
    this.#breaker = state
    this.#apply()
  }

  /** For the drain. Nothing opens it again. */
  shut(): void {
    this.#shut = true
    this.#apply()
  }

  #apply(): void {
    const { core, queue, runtime, settings, subscription } = this.#parts
    const counted = Number(this.pausedBy !== undefined)
    this.#gauge.modifyUnsafe(counted - this.#counted, runtime.context)
    this.#counted = counted
    const off = this.#shut || this.#paused || this.#breaker === "open"
    // A single active consumer is there for order. Not under a breaker, whose probe would be the same message for ever.
    if (off && queue.singleActiveConsumer && this.#breaker === "closed") {
      for (const { origin } of this.#parts.jobs()) origin.keepOrder?.()
    }
    subscription.setPrefetch(off ? 0 : this.#breaker === "probing" ? 1 : settings.prefetch)
    core.watch.changed()
  }
}
