// Stands in for the sockets: what is sent arrives in order, on a later turn of the event loop.
import * as Effect from "effect/Effect"

export class Wire {
  /** Rises with everything that is sent. */
  traffic = 0
  #inFlight: Array<() => void> = []

  send(arrive: () => void): void {
    this.traffic++
    if (this.#inFlight.push(arrive) === 1) setImmediate(this.#flush)
  }

  /** Ends when all that was sent before it has arrived. */
  readonly flushed: Effect.Effect<void> = Effect.callback((resume) => this.send(() => resume(Effect.void)), {
    blockedOn: this
  })

  readonly #flush = (): void => {
    const arrivals = this.#inFlight
    this.#inFlight = []
    for (const arrive of arrivals) arrive()
  }
}
