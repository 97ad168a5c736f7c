// Lets one work of each key through at a time. The others wait here, where they hold no slot.
// Invariant: a key is in `busy` exactly while a work with that key is past this stage and not yet handled.
import { isArrayNonEmpty, type NonEmptyArray } from "effect/Array"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type * as Consumer from "../../Consumer.ts"
import type { Work } from "../consume/decode.ts"
import { ofCause } from "../consume/outcome.ts"
import type { Pipeline } from "../consume/pipeline.ts"
import { Fifo } from "../runtime/fifo.ts"
import { Watch } from "../runtime/watch.ts"

/** The default prefetch for each slot. Other keys get a slot only if the window reaches past a busy key's messages. */
export const KEY_LOOKAHEAD: number = 16

/** A work that has waited behind its key says so, since waiting for a batch too would cost its key that time again. */
export interface Ordered<A> extends Work<A> {
  readonly overdue?: true
}

export const orderByKey = <A>(
  pipeline: Pipeline<A>,
  keyOf: Consumer.KeyOf<A>
): Effect.Effect<NonEmptyArray<Ordered<A>>> => {
  const busy = new Map<unknown, Fifo<Ordered<A>>>()
  const ready = new Fifo<Ordered<A>>()
  const watch = new Watch()

  const pass = (work: Ordered<A> | undefined, key: unknown, line: Fifo<Ordered<A>>): void => {
    if (work === undefined) return void busy.delete(key)
    work.onHandled = () => pass(line.shift(), key, line)
    ready.push(work)
    watch.changed()
  }

  const accept = (work: Work<A>): void => {
    let key: unknown
    try {
      key = keyOf(work.body, work.delivery)
      // Two equal objects would be two keys, and their messages would silently run side by side.
      if (typeof key === "object" && key !== null) throw new TypeError("orderBy must give a string or a number")
    } catch (error) {
      return void pipeline.parts.settler.settle(work.job, ofCause(Cause.die(error)))
    }
    const line = busy.get(key)
    if (line === undefined) {
      const empty = new Fifo<Ordered<A>>()
      busy.set(key, empty)
      return pass(work, key, empty)
    }
    while (line.peek()?.job.live === false) line.shift()
    line.push({ ...work, overdue: true })
  }

  pipeline.keep(
    Effect.forever(
      Effect.map(pipeline.pull, (works) => works.forEach(accept)),
      { disableYield: true }
    )
  )
  return watch.until(() => {
    const works = ready.takeAll()
    return isArrayNonEmpty(works) && works
  })
}
