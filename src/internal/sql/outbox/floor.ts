// Where a claim may start. Deleted rows stay in the index until a vacuum, so starting at its head would get slower all
// through a long backlog. Starting after the last row taken would pass over a lower id that commits late, and let a
// later message overtake it. So the floor rises to an id only when every transaction that could hold a lower one has
// ended, and a claim has looked since.

/** Transaction ids, read just before a claim. */
export interface Horizon {
  /** The claim's own, which is above that of every transaction that has written so far. */
  readonly own: bigint
  /** Every transaction below this one has ended. */
  readonly oldest: bigint
}

export class Floor {
  /** No row at or below this id is left to claim. */
  value = 0n
  #last = 0n
  #candidate: { readonly id: bigint; readonly writersBelow: bigint } | undefined

  /** A claim took the lowest rows above the floor, up to `last`. */
  claimed(horizon: Horizon, last: bigint): void {
    const candidate = this.#candidate
    if (candidate === undefined || horizon.oldest >= candidate.writersBelow) {
      if (candidate !== undefined) this.value = candidate.id < last ? candidate.id : last
      this.#candidate = { id: this.#last, writersBelow: horizon.own }
    }
    if (last > this.#last) this.#last = last
  }
}
