// Applies a filter and a limit to a scan.
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { BrokerError } from "../../BrokerError.ts"
import type * as DeadLetters from "../../DeadLetters.ts"
import type * as WorkQueue from "../../WorkQueue.ts"
import { type Broker, coreOf } from "../connection/core.ts"
import { layoutOf } from "../format/layout.ts"
import * as Check from "../options.ts"
import { letterOf, type Source } from "./letter.ts"
import { type Held, openScan, type Scan } from "./scan.ts"

export const sourceOf = (queue: WorkQueue.Any): Source => ({
  queue: queue.name,
  deadLetterQueue: layoutOf(queue).deadLetterQueue
})

export const limitOf = ({ limit = Infinity }: DeadLetters.Options): Effect.Effect<number, BrokerError> =>
  Check.checked(() => (limit === Infinity ? limit : Check.integer("limit", limit, 0)))

export interface Selection {
  readonly scan: Scan
  /** Whether the limit or the end of the queue is reached. */
  readonly ended: () => boolean
  /** The matches among the next messages, of which it reads at most `most`. The others stay in the queue. */
  readonly next: (most?: number) => Effect.Effect<Array<Held>, BrokerError>
  readonly progress: (done: number) => DeadLetters.Progress
}

export const select: (
  queue: WorkQueue.Any,
  options: DeadLetters.Options
) => Effect.Effect<Selection, BrokerError, Broker | Scope.Scope> = Effect.fnUntraced(function* (queue, options) {
  const { filter } = options
  const limit = yield* limitOf(options)
  const scan = yield* openScan(yield* coreOf, sourceOf(queue))
  let wanted = limit

  const next = Effect.fnUntraced(function* (most: number = Infinity) {
    const batch = yield* scan.next(filter === undefined ? Math.min(most, wanted) : most)
    const matches: Array<Held> = []
    const others: Array<Held> = []
    for (const held of batch) {
      if (matches.length < wanted && (filter?.(letterOf(held.message, scan.source)) ?? true)) matches.push(held)
      else others.push(held)
    }
    wanted -= matches.length
    yield* scan.keep(others)
    return matches
  })

  return {
    scan,
    next,
    ended: () => wanted === 0 || scan.remaining === 0,
    progress: (done) => ({ done, scanned: scan.depth - scan.remaining, depth: scan.depth })
  } satisfies Selection
})
