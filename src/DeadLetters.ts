/**
 * Counts, reads, replays and deletes what is in a definition's dead-letter queue. Nothing here creates a queue. Where
 * definitions share one, each function covers all of it: filter on `queue` for the dead letters of one.
 */
import * as Data from "effect/Data"
import * as Effect from "effect/Effect"
import type * as Result from "effect/Result"
import * as Stream from "effect/Stream"
import type { BrokerError } from "./BrokerError.ts"
import type { Delivery } from "./Delivery.ts"
import { type Broker, coreOf } from "./internal/connection/core.ts"
import { withChannel } from "./internal/connection/declarer.ts"
import { decodeBody } from "./internal/consume/decode.ts"
import { byDeath } from "./internal/deadLetters/letter.ts"
import { look } from "./internal/deadLetters/look.ts"
import { Replay } from "./internal/deadLetters/replay.ts"
import { stateOf } from "./internal/deadLetters/scan.ts"
import { limitOf, select, sourceOf } from "./internal/deadLetters/select.ts"
import * as Check from "./internal/options.ts"
import { printable } from "./internal/telemetry/printable.ts"
import type { PublishError } from "./PublishError.ts"
import type * as WorkQueue from "./WorkQueue.ts"

/** A message in a dead-letter queue. */
export interface DeadLetter extends Delivery {
  /** Where it died, and where a replay sends it. With no record of that, the queue that was asked about. */
  readonly queue: string
  /**
   * The broker's word, such as `rejected`, `expired` or `maxlen`, or the library's: `permanent`, `exhausted`,
   * `malformed`, `crashed` or `published`. With no record, `unknown`.
   */
  readonly reason: string
  /** The broker records it to the second. */
  readonly deadAt: Date | undefined
  /** The first attempt, the retries and the requeues. */
  readonly attempts: number
  /** Needs `deadLetter: "annotated"`. */
  readonly firstFailedAt: Date | undefined
  /** Of the last attempt. Needs `deadLetter: "annotated"`. */
  readonly error: { readonly tag: string; readonly message: string } | undefined
  /** What is inside, where the broker dead-lettered a whole pack. It counts as one, and is replayed whole. */
  readonly items: ReadonlyArray<Delivery> | undefined
}

/** A dead letter with its body read by the definition's codec, which may be the very thing that failed. */
export interface Decoded<A> extends DeadLetter {
  readonly decoded: Result.Result<A, unknown>
}

/** Which dead letters are meant. */
export interface Options {
  /** Default: all. */
  readonly filter?: ((letter: DeadLetter) => boolean) | undefined
  /** At most this many matches, from the front of the queue. Default: 100 for `peek`, and otherwise no limit. */
  readonly limit?: number | undefined
}

/** How far a replay or a purge has come. */
export interface Progress {
  /** Replayed or deleted. */
  readonly done: number
  /** Read, whether or not they matched. */
  readonly scanned: number
  /** Of the dead-letter queue at the start. */
  readonly depth: number
}

/** The settings of `purge`. */
export interface ChangeOptions extends Options {
  /** Changes nothing, and gives the number that match. Default: false. */
  readonly dryRun?: boolean | undefined
  /** Runs after each batch. */
  readonly onProgress?: ((progress: Progress) => Effect.Effect<void>) | undefined
}

/** The settings of `replay`. */
export interface ReplayOptions extends ChangeOptions {
  /** Messages a second, from 0.01 up. Default: as fast as the broker confirms. */
  readonly rate?: number | undefined
}

/** A replay that began and did not replay every match. What it did not replay is still in the dead-letter queue. */
export class ReplayError extends Data.TaggedError("ReplayError")<{
  readonly reason: BrokerError | PublishError
  /** How many were replayed. */
  readonly replayed: number
}> {
  override readonly cause: unknown = this.reason

  override get message(): string {
    return `Replayed ${this.replayed}, and the rest are still dead letters. ${printable(this.reason.message)}`
  }

  /** Whether replaying again can succeed with nothing changed. */
  get isRetryable(): boolean {
    return this.reason.isRetryable
  }
}

/**
 * The dead letters that are there at the start, in the queue's order and in flat memory. Until the Stream ends they are
 * held unacked, so the queue's count dips; then all are put back, which a quorum queue may do in another order.
 */
export const stream = (queue: WorkQueue.Any, options: Options = {}): Stream.Stream<DeadLetter, BrokerError, Broker> =>
  Stream.map(look(queue, options), ({ letter }) => letter)

/** How many dead letters there are. With a filter it reads them, as `stream` does. */
export const count = (queue: WorkQueue.Any, options: Options = {}): Effect.Effect<number, BrokerError, Broker> =>
  options.filter === undefined
    ? Effect.gen(function* () {
        const limit = yield* limitOf(options)
        return Math.min(limit, (yield* stateOf(yield* coreOf, sourceOf(queue))).messages)
      })
    : Stream.runCount(look(queue, options))

/**
 * Reads dead letters as `stream` does, decodes them, and sorts them by time of death. They all stay in the queue.
 *
 * @example `DeadLetters.peek(Resize, { filter: (letter) => letter.reason === "exhausted", limit: 10 })`
 */
export const peek = <A, R>(
  queue: WorkQueue.WorkQueue<A, R, unknown>,
  options: Options = {}
): Effect.Effect<Array<Decoded<A>>, BrokerError, Broker | R> =>
  Stream.runCollect(look(queue, { ...options, limit: options.limit ?? 100 })).pipe(
    Effect.flatMap(
      Effect.forEach(({ letter, message }) =>
        Effect.map(Effect.result(decodeBody(queue, message, letter)), (decoded) => ({ ...letter, decoded }))
      )
    ),
    Effect.map((letters) => letters.toSorted(byDeath))
  )

const rateOf = ({ rate = Infinity }: ReplayOptions): Effect.Effect<number, BrokerError> =>
  Check.checked(() => {
    if (typeof rate === "number" && rate >= 0.01) return rate
    throw Check.invalid("rate", "expected a number of messages a second, from 0.01 up")
  })

/**
 * Sends dead letters back to the queues that they came from, with the same identity and a fresh retry budget, and gives
 * their number. Each leaves the dead-letter queue only once its copy is confirmed. It stops at the depth at which it
 * started, so a message that dies again is not replayed again.
 *
 * @example `DeadLetters.replay(Resize, { filter: (letter) => letter.error?.tag === "StorageDown", rate: 100 })`
 */
export const replay = (
  queue: WorkQueue.Any,
  options: ReplayOptions = {}
): Effect.Effect<number, BrokerError | ReplayError, Broker> =>
  Effect.gen(function* () {
    const rate = yield* rateOf(options)
    if (options.dryRun === true) return yield* count(queue, options)
    const replaying = new Replay(yield* coreOf, yield* select(queue, options), rate, options.onProgress)
    yield* Effect.mapError(replaying.run, (reason) => new ReplayError({ reason, replayed: replaying.done }))
    return replaying.done
  }).pipe(Effect.scoped)

/** Deletes dead letters for good, and gives their number. */
export const purge = (queue: WorkQueue.Any, options: ChangeOptions = {}): Effect.Effect<number, BrokerError, Broker> =>
  Effect.gen(function* () {
    if (options.dryRun === true) return yield* count(queue, options)
    const { ended, next, progress, scan } = yield* select(queue, options)
    if (options.filter === undefined && options.limit === undefined && options.onProgress === undefined) {
      const connection = yield* (yield* coreOf).consuming.current
      return yield* withChannel(connection, (channel) => channel.purge(scan.source.deadLetterQueue))
    }
    let done = 0
    while (!ended()) {
      const matches = yield* next()
      for (const { hand, tag } of matches) hand.ack(tag)
      scan.flush()
      done += matches.length
      yield* options.onProgress?.(progress(done)) ?? Effect.void
    }
    return done
  }).pipe(Effect.scoped)
