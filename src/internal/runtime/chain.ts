// What every message passes through is kept here rather than in a Set or a Map. Those hash each member, and the tables
// that they outgrow keep former members from the young generation's garbage collector.

/** An item's place in a chain. Only the chain writes to it. */
export class Place<A> {
  readonly item: A
  /** Nothing once it has left. */
  chain: Chain<A> | undefined
  previous: Place<A> | undefined
  next: Place<A> | undefined = undefined

  constructor(item: A, chain: Chain<A>, previous: Place<A> | undefined) {
    this.item = item
    this.chain = chain
    this.previous = previous
  }

  /** A second call does nothing. */
  leave(): void {
    const { chain, next, previous } = this
    if (chain === undefined) return
    if (previous === undefined) chain.first = next
    else previous.next = next
    if (next === undefined) chain.last = previous
    else next.previous = previous
    chain.size--
    this.chain = this.previous = this.next = undefined
  }
}

/** Items in the order in which they were added. Any of them can leave in constant time. */
export class Chain<A> implements Iterable<A> {
  first: Place<A> | undefined = undefined
  last: Place<A> | undefined = undefined
  size = 0

  add(item: A): Place<A> {
    const place = new Place(item, this, this.last)
    if (this.last === undefined) this.first = place
    else this.last.next = place
    this.size++
    return (this.last = place)
  }

  /** The items that are there at the start, without those that leave before their turn. */
  *[Symbol.iterator](): Iterator<A> {
    const places: Array<Place<A>> = []
    for (let place = this.first; place !== undefined; place = place.next) places.push(place)
    for (const place of places) if (place.chain !== undefined) yield place.item
  }
}
