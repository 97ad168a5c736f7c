/** The id that follows one request through every message that it causes. */
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import { dual } from "effect/Function"
import { randomUUID } from "node:crypto"
import { isShortString } from "./internal/format/limits.ts"
import { printable } from "./internal/telemetry/printable.ts"

/** The fiber's correlation id. A publish takes it from here, and a handler finds its message's id here. */
export const Current: Context.Reference<string | undefined> = Context.Reference<string | undefined>(
  "effect-rabbitmq/Correlation",
  { defaultValue: () => undefined }
)

/**
 * Gives the id to everything that the Effect publishes, and to its log lines as `correlationId`.
 *
 * @example `Publisher.publish(Resize, job).pipe(Correlation.withId(requestId))`
 */
export const withId: {
  (id: string): <A, E, R>(self: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>
  <A, E, R>(self: Effect.Effect<A, E, R>, id: string): Effect.Effect<A, E, R>
} = dual(2, <A, E, R>(self: Effect.Effect<A, E, R>, id: string): Effect.Effect<A, E, R> =>
  self.pipe(Effect.provideService(Current, id), Effect.annotateLogs("correlationId", printable(id)))
)

/** The headers of an HTTP request, as Effect's and Node's servers give them, or as the Fetch API's `Headers`. */
export type HttpHeaders =
  | Readonly<Record<string, string | ReadonlyArray<string> | undefined>>
  | Iterable<readonly [string, string]>

/**
 * The id in an HTTP request's `x-correlation-id`, or else its `x-request-id`, in any letter case. Where the request has
 * none that fits a message, a new one.
 *
 * @example `route.pipe(Correlation.withId(Correlation.fromHeaders(request.headers)))`
 */
export const fromHeaders = (headers: HttpHeaders): string => {
  const entries = Symbol.iterator in headers ? [...headers] : Object.entries(headers)
  for (const wanted of ["x-correlation-id", "x-request-id"]) {
    const [, value] = entries.find(([name]) => name.toLowerCase() === wanted) ?? []
    const id = (typeof value === "string" ? value : value?.[0])?.trim()
    if (id !== "" && isShortString(id)) return id
  }
  return randomUUID()
}
