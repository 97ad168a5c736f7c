// A process that lost its connection and lived knows that there was an outage, and so that a suspect's count since then
// proves nothing. Unless its event loop stood still just before: then a message may be what cut the connection.
import * as Effect from "effect/Effect"
import type { Link } from "../connection/link.ts"
import type { Runtime } from "../runtime/runtime.ts"
import type { Watch } from "../runtime/watch.ts"

/** An event loop that stands still for this long can miss two heartbeats of the shortest kind. */
const STALL_MILLIS = 1500

/** How soon after a stall its loss of the connection shows. */
const AFTERMATH_MILLIS = 3000

/** Between the clock that dated a mark and this one. */
const SKEW_MILLIS = 2000

/** A suspect's mark is the time at which it was made. Stored format. */
export const markAt = (millis: number): string => new Date(millis).toISOString()

export class Alibi {
  #outageAt = -Infinity
  #stalledAt = -Infinity
  #lastTick: number | undefined

  constructor(link: Link, watch: Watch, runtime: Runtime) {
    let reconnects = link.reconnects
    let up = true
    let blameless = false
    watch.listen(() => {
      const lost = up && (link.state._tag !== "Up" || link.reconnects !== reconnects)
      if (lost) {
        this.#tick()
        blameless = performance.now() - this.#stalledAt > AFTERMATH_MILLIS
      }
      // The outage lasts until the link is back: other workers may have come and gone, and made marks, meanwhile.
      if (blameless && (lost || !up)) this.#outageAt = runtime.clock.currentTimeMillisUnsafe()
      up = link.state._tag === "Up"
      reconnects = link.reconnects
    })
  }

  covers(mark: string): boolean {
    return Date.parse(mark) < this.#outageAt + SKEW_MILLIS
  }

  /** Looks out for stalls while suspects are being heard. */
  readonly watching = (hearing: Effect.Effect<void>): Effect.Effect<void> =>
    Effect.suspend(() => {
      this.#lastTick = performance.now()
      const ticker = setInterval(() => this.#tick(), STALL_MILLIS / 4).unref()
      return Effect.ensuring(
        hearing,
        Effect.sync(() => {
          this.#tick()
          this.#lastTick = undefined
          clearInterval(ticker)
        })
      )
    })

  #tick(): void {
    if (this.#lastTick === undefined) return
    const now = performance.now()
    if (now - this.#lastTick > STALL_MILLIS) this.#stalledAt = now
    this.#lastTick = now
  }
}
