// The relay: looks for destinations that have rows, gives each its batches, and outlasts the database and the broker.
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Latch from "effect/Latch"
import * as Scope from "effect/Scope"
import type { BrokerError } from "../../../BrokerError.ts"
import type { RelayOptions } from "../../../sql/Outbox.ts"
import { type Broker, coreOf } from "../../connection/core.ts"
import { isFlowing } from "../../connection/link.ts"
import * as Check from "../../options.ts"
import { backoff } from "../../runtime/backoff.ts"
import { briefly } from "../../runtime/grace.ts"
import { Watch } from "../../runtime/watch.ts"
import { printable } from "../../telemetry/printable.ts"
import { detached, SCAN_MILLIS, within } from "../database.ts"
import { explain } from "../errors.ts"
import { Batches } from "./batch.ts"
import { destinations } from "./claim.ts"
import { Floor } from "./floor.ts"
import { measure } from "./inspect.ts"
import { type Destination, Schedule } from "./schedule.ts"
import type { OutboxTable } from "./write.ts"

const MIN_POLL_MILLIS = 5
const FIRST_REST_MILLIS = 100
const MAX_REST_MILLIS = 5000
const WARN_EVERY_MILLIS = 30_000

/** Rows below the floor come back when another relay dies with them, or when someone retries them. */
const FLOOR_MILLIS = 5000

/** How long a stop waits for batches, whose rows would otherwise be sent twice. */
const STOP_MILLIS = 5000

export type Settings = Readonly<Record<keyof RelayOptions, number>>

export const relaySettings = (options: RelayOptions): Settings => ({
  batchSize: Check.integer("batchSize", options.batchSize ?? 1000, 1, 10_000),
  concurrency: Check.integer("concurrency", options.concurrency ?? 4, 1, 100),
  pollInterval: Check.millis("pollInterval", options.pollInterval ?? 200, 1, 3_600_000),
  maxAttempts: Check.integer("maxAttempts", options.maxAttempts ?? 8, 1),
  statsInterval: Check.millis("statsInterval", options.statsInterval ?? 15_000, 1)
})

const rest = (failures: number): Effect.Effect<void> =>
  Effect.sleep(backoff(failures, FIRST_REST_MILLIS, MAX_REST_MILLIS))

const run = Effect.fnUntraced(function* (table: OutboxTable, settings: Settings) {
  const core = yield* coreOf
  const { publishing, runtime } = core
  const schedule = new Schedule(settings.batchSize, settings.concurrency)
  const context = yield* Effect.context<never>()
  const batches = new Batches(table, core, context, settings.maxAttempts)
  const watch = new Watch()
  const written = Latch.makeUnsafe()
  /** Looks since a batch last emptied its destination. Rows come in bursts, so the first few follow closely. */
  let quietLooks = 0

  const warn = (about: { warnedAt: number }, message: string): void => {
    if (runtime.now() - about.warnedAt < WARN_EVERY_MILLIS) return
    about.warnedAt = runtime.now()
    Effect.runForkWith(context)(Effect.logWarning(message))
  }

  const look = Effect.gen(function* () {
    const reading = { failures: 0, warnedAt: -Infinity }
    while (true) {
      yield* core.watch.until(() => isFlowing(publishing.state))
      written.closeUnsafe()
      const found = yield* Effect.exit(within(batches.patience, destinations(table)))
      if (Exit.isFailure(found)) {
        warn(reading, `The outbox cannot be read, and the relay keeps trying: ${explain(found.cause)}`)
        yield* rest(++reading.failures)
        continue
      }
      reading.failures = 0
      for (const name of found.value) schedule.found(name)
      watch.changed()
      const pause = backoff(++quietLooks, 2 * MIN_POLL_MILLIS, settings.pollInterval)
      yield* Effect.sleep(Math.min(MIN_POLL_MILLIS, pause))
      if (pause > MIN_POLL_MILLIS) yield* Effect.timeoutOption(written.await, pause - MIN_POLL_MILLIS)
    }
  })

  const serve = Effect.fnUntraced(function* (destination: Destination) {
    if (runtime.now() - destination.floorSince > FLOOR_MILLIS) {
      destination.floor = new Floor()
      destination.floorSince = runtime.now()
    }
    const { floor, limit, name } = destination
    let claiming = true
    let more = false
    const release = (): void => {
      if (claiming) claiming = destination.claiming = false
      watch.changed()
    }
    const exit = yield* Effect.exit(
      batches.run({
        destination: name,
        floor,
        limit,
        onSent: ({ cut, rows }) => {
          more = cut || rows.length === limit
          destination.ready ||= more
          if (!more) destination.floor = new Floor()
          if (cut) destination.limit = Math.min(destination.limit, rows.length)
          else release()
        }
      })
    )
    const { published, trouble } = Exit.isSuccess(exit) ? exit.value : { published: 0, trouble: explain(exit.cause) }
    if (published > 0 && !more) quietLooks = 0
    schedule.finish(destination, trouble !== undefined, published)
    release()
    if (trouble === undefined) return
    warn(destination, `The outbox keeps its rows for "${printable(name)}", and will try again: ${trouble}`)
    yield* rest(destination.troubles)
    destination.resting = false
    watch.changed()
  })

  const stats = Effect.catchCause(within(SCAN_MILLIS, measure(table)), (cause) =>
    Effect.logWarning(`Could not measure the outbox: ${explain(cause)}`)
  )

  const listeners = [core.watch.listen(() => watch.changed()), table.written.listen(() => written.openUnsafe())]
  yield* Effect.addFinalizer(() => Effect.sync(() => listeners.forEach((stop) => stop())))
  const running = yield* Scope.fork(yield* Effect.scope, "parallel")
  yield* Effect.addFinalizer(() =>
    briefly(
      watch.until(() => schedule.idle),
      STOP_MILLIS
    )
  )
  yield* Effect.forkScoped(look)
  if (settings.statsInterval !== Infinity) {
    yield* Effect.forkScoped(Effect.forever(Effect.andThen(stats, Effect.sleep(settings.statsInterval))))
  }

  while (true) {
    yield* watch.until(() => publishing.state._tag === "Ended" || (isFlowing(publishing.state) && schedule.next()))
    if (publishing.state._tag === "Ended") return yield* publishing.state.error
    const destination = schedule.next()
    if (destination === undefined) continue
    schedule.start(destination)
    yield* Effect.forkIn(serve(destination), running, { startImmediately: true })
  }
})

/** A span for each poll would drown the user's traces. Each message carries its own. */
export const relay = (table: OutboxTable, settings: Settings): Effect.Effect<never, BrokerError, Broker> =>
  detached(table, Effect.scoped(run(table, settings))).pipe(
    Effect.withTracerEnabled(false),
    Effect.annotateLogs("outbox", table.names.label)
  )
