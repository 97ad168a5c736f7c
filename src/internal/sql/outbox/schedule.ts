// Which destination gets the next batch, and how large. Each takes its turn, so none waits behind another's backlog.
// Invariant: a destination has one claim under way at a time, so its batches reach the channel in the order of their ids.
import { Floor } from "./floor.ts"

export class Destination {
  readonly name: string
  /** 1 after trouble, doubling with each good batch: a probe makes few duplicates, and singles out a row at fault. */
  limit: number
  /** It is believed to have rows that no batch of ours holds. */
  ready = true
  claiming = false
  resting = false
  batches = 0
  /** Batches in a row that ended in trouble. */
  troubles = 0
  floor: Floor = new Floor()
  /** Milliseconds on the monotonic clock. */
  floorSince = -Infinity
  warnedAt = -Infinity

  constructor(name: string, limit: number) {
    this.name = name
    this.limit = limit
  }
}

export class Schedule {
  readonly #batchSize: number
  readonly #slots: number
  /** The one whose turn is longest ago comes first. */
  readonly #destinations = new Map<string, Destination>()
  #running = 0

  constructor(batchSize: number, slots: number) {
    this.#batchSize = batchSize
    this.#slots = slots
  }

  get idle(): boolean {
    return this.#running === 0
  }

  found(name: string): void {
    const destination = this.#destinations.get(name)
    if (destination === undefined) this.#destinations.set(name, new Destination(name, this.#batchSize))
    else destination.ready = true
  }

  next(): Destination | undefined {
    if (this.#running >= this.#slots) return undefined
    const all = [...this.#destinations.values()]
    const probes = all.filter(({ batches, troubles }) => troubles > 0 && batches > 0).length
    return all.find(({ batches, claiming, limit, ready, resting, troubles }) => {
      if (!ready || claiming || resting) return false
      // A queue that is down holds a slot for a whole timeout, so such queues get only half of them.
      if (troubles > 0) return batches === 0 && probes < this.#slots / 2
      // A second batch is read while the first is being confirmed. It never takes the last slot.
      return batches === 0 || (batches === 1 && limit === this.#batchSize && this.#running < this.#slots - 1)
    })
  }

  start(destination: Destination): void {
    this.#destinations.delete(destination.name)
    this.#destinations.set(destination.name, destination)
    this.#running++
    destination.batches++
    destination.claiming = true
    destination.ready = false
  }

  finish(destination: Destination, troubled: boolean, published: number): void {
    this.#running--
    destination.batches--
    if (troubled) {
      destination.troubles++
      destination.limit = 1
      destination.ready = destination.resting = true
      destination.floor = new Floor()
    } else if (!destination.resting) {
      destination.troubles = 0
      if (published > 0) destination.limit = Math.min(this.#batchSize, destination.limit * 2)
    }
    if (!destination.ready && destination.batches === 0) this.#destinations.delete(destination.name)
  }
}
