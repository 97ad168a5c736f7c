/** A handler's error channel, and short ways to fill it. */
// These errors have no stack. The one that matters is their cause's, and another would cost more than the rest of a retry.
import * as Data from "effect/Data"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { dual } from "effect/Function"
import { withoutStack } from "./internal/runtime/stack.ts"

/** What every failure can carry. Both end up in the log, and in an annotated dead letter. */
export interface Fields {
  readonly cause?: unknown
  readonly message?: string
}

/** Trying again cannot help. The message goes to the dead-letter queue. */
export class Permanent extends Data.TaggedError("Permanent")<Fields> {
  constructor(fields: Fields = {}) {
    const limit = withoutStack()
    super(fields)
    Error.stackTraceLimit = limit
  }
}

/** What a `Transient` carries. */
export interface TransientFields extends Fields {
  /** Wait this long instead of the ladder's next delay, as an HTTP 429 asks. At most 30 days. It spends a retry. */
  readonly retryAfter?: Duration.Input | undefined
}

/** Trying later may help. The message waits in a retry queue, or is dead-lettered when no retry is left. */
export class Transient extends Data.TaggedError("Transient")<TransientFields> {
  constructor(fields: TransientFields = {}) {
    const limit = withoutStack()
    super(fields)
    Error.stackTraceLimit = limit
  }
}

/** Not now, or not here. The message goes to the back of its queue; after three times this counts as `Transient`. */
export class Requeue extends Data.TaggedError("Requeue")<Fields> {
  constructor(fields: Fields = {}) {
    const limit = withoutStack()
    super(fields)
    Error.stackTraceLimit = limit
  }
}

/** The only errors that a handler may fail with. */
export type Failure = Permanent | Transient | Requeue

/** Whether a value is a `Permanent`, a `Transient` or a `Requeue`. */
export const isFailure = (value: unknown): value is Failure =>
  value instanceof Transient || value instanceof Permanent || value instanceof Requeue

/**
 * Makes the errors that pass the test `Permanent`, and the others `Transient`. Classified errors stay as they are.
 *
 * @example `charge(order).pipe(Failure.permanentIf((error) => error._tag === "CardDeclined"))`
 */
export const permanentIf: {
  <E>(
    test: (error: Exclude<E, Failure>) => boolean
  ): <A, R>(self: Effect.Effect<A, E, R>) => Effect.Effect<A, Failure, R>
  <A, E, R>(self: Effect.Effect<A, E, R>, test: (error: Exclude<E, Failure>) => boolean): Effect.Effect<A, Failure, R>
} = dual(2, <A, E, R>(self: Effect.Effect<A, E, R>, test: (error: E) => boolean): Effect.Effect<A, Failure, R> =>
  Effect.mapError(self, (cause) => {
    if (isFailure(cause)) return cause
    return test(cause) ? new Permanent({ cause }) : new Transient({ cause })
  })
)

/** Makes every error that is not yet classified `Permanent`. */
export const permanent = <A, E, R>(self: Effect.Effect<A, E, R>): Effect.Effect<A, Failure, R> =>
  permanentIf(self, () => true)

/** Makes every error that is not yet classified `Transient`. */
export const transient = <A, E, R>(self: Effect.Effect<A, E, R>): Effect.Effect<A, Failure, R> =>
  permanentIf(self, () => false)

/** Classifies by the error's own `isRetryable`, which `PublishError` and Effect's `SqlError` have. */
export const byRetryable = <A, E extends Failure | { readonly isRetryable: boolean }, R>(
  self: Effect.Effect<A, E, R>
): Effect.Effect<A, Failure, R> => permanentIf(self, (error) => "isRetryable" in error && !error.isRetryable)
