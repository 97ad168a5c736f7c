// The ready messages of a queue in delivery order: by priority, then by arrival. One that comes back keeps its place.
import type { Stored } from "./message.ts"

export interface Entry {
  readonly message: Stored
  readonly priority: number
  readonly arrival: number
  readonly expiresAt: number
  /** How often it has come back unsettled. */
  returns: number
}

const before = (a: Entry, b: Entry): boolean =>
  a.priority === b.priority ? a.arrival < b.arrival : a.priority > b.priority

/** A binary heap. */
export class Backlog {
  bytes = 0
  readonly #heap: Array<Entry> = []

  get size(): number {
    return this.#heap.length
  }

  get head(): Entry | undefined {
    return this.#heap[0]
  }

  add(entry: Entry): void {
    const heap = this.#heap
    let at = heap.length
    for (let parent; at > 0 && (parent = heap[(at - 1) >> 1]) && before(entry, parent); at = (at - 1) >> 1) {
      heap[at] = parent
    }
    heap[at] = entry
    this.bytes += entry.message.body.length
  }

  dropHead(): void {
    const heap = this.#heap
    this.bytes -= heap[0]?.message.body.length ?? 0
    const last = heap.pop()
    if (last === undefined || heap.length === 0) return
    let at = 0
    while (true) {
      const [left, right] = [heap[2 * at + 1], heap[2 * at + 2]]
      const child = left && right && before(right, left) ? right : left
      if (child === undefined || before(last, child)) break
      heap[at] = child
      at = 2 * at + (child === left ? 1 : 2)
    }
    heap[at] = last
  }

  clear(): void {
    this.#heap.length = this.bytes = 0
  }

  toArray(): Array<Entry> {
    return this.#heap.toSorted((a, b) => (before(a, b) ? -1 : 1))
  }
}
