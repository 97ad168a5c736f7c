// One batch of one destination: claimed, published with pipelined confirms, and settled, in one transaction.
import type * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type { SqlError } from "effect/sql/SqlError"
import type { Reason } from "../../../PublishError.ts"
import type { Topology } from "../../../Topology.ts"
import type { Core } from "../../connection/core.ts"
import { isFlowing } from "../../connection/link.ts"
import type { PublishSettings } from "../../connection/settings.ts"
import type { Request, Ticket } from "../../publish/request.ts"
import { unencodable } from "../../publish/sender.ts"
import * as Metrics from "../../telemetry/metrics.ts"
import { printable } from "../../telemetry/printable.ts"
import { type Database, ownTransaction, within } from "../database.ts"
import * as Statements from "./claim.ts"
import { type Fate, fateOf } from "./fate.ts"
import type { Floor } from "./floor.ts"
import { toMessage, toTopology } from "./row.ts"

/** A transaction must not stay open for long, whatever the Broker's deadline for a publish. */
const MAX_TIMEOUT_MILLIS = 60_000

/** How long past that deadline the database waits for a relay before it gives its rows to another. */
const SLACK_MILLIS = 20_000

export interface Order {
  readonly destination: string
  readonly floor: Floor
  readonly limit: number
  /** Called once the rows are on their way. */
  readonly onSent: (claim: Statements.Claim) => void
}

export interface Report {
  readonly published: number
  /** Why rows were kept, if any were. */
  readonly trouble: string | undefined
}

interface Failure {
  readonly row: Statements.Row
  readonly reason: Reason
  readonly fate: Fate
}

export class Batches {
  /** How long the relay and the database wait for each other. */
  readonly patience: number
  readonly #database: Database
  readonly #core: Core
  readonly #context: Context.Context<never>
  readonly #maxAttempts: number
  readonly #settings: PublishSettings
  /** By hash, so an entry is never stale. */
  readonly #topologies = new Map<string, Topology>()

  constructor(database: Database, core: Core, context: Context.Context<never>, maxAttempts: number) {
    this.#database = database
    this.#core = core
    this.#context = context
    this.#maxAttempts = maxAttempts
    const timeout = Math.min(core.settings.publish.timeout, MAX_TIMEOUT_MILLIS)
    this.#settings = { confirm: true, timeout, waitForConnection: false }
    this.patience = timeout + SLACK_MILLIS
  }

  run({ destination, floor, limit, onSent }: Order): Effect.Effect<Report, SqlError | Cause.TimeoutError> {
    const database = this.#database
    const transaction = Effect.gen({ self: this }, function* () {
      const horizon = yield* Statements.begin(database, this.patience)
      const claim = yield* Statements.claim(database, destination, floor.value, limit)
      const { rows } = claim
      const last = rows.findLast((row) => row.attempts === 0)
      if (last !== undefined) floor.claimed(horizon, BigInt(last.id))

      const unread = yield* this.#readTopologies(rows)
      const failures = yield* this.#publish(rows, unread, () => onSent(claim))
      const failed = new Set(failures.map(({ row }) => row))
      const confirmed = rows.filter((row) => !failed.has(row)).map(({ id }) => id)
      yield* Statements.remove(database, confirmed)
      yield* Statements.recordFailures(
        database,
        failures.flatMap(({ fate, reason, row }) => {
          const wait = fate._tag === "postponed" ? fate.wait : undefined
          return fate._tag === "kept" ? [] : [{ id: row.id, error: printable(reason.message), wait }]
        })
      )
      return { published: confirmed.length, failures }
    })
    return Effect.map(within(this.patience, ownTransaction(database, transaction)), ({ failures, published }) => {
      this.#tell(destination, published, failures)
      return { published, trouble: failures.find(({ fate }) => fate._tag === "kept")?.reason.message }
    })
  }

  /** Gives the stored text of those that are not yet known. */
  #readTopologies(rows: ReadonlyArray<Statements.Row>): Effect.Effect<Map<string, string | undefined>, SqlError> {
    const hashes = new Set(
      rows.flatMap(({ topology }) => (topology && !this.#topologies.has(topology) ? topology : []))
    )
    const read = (hash: string): Effect.Effect<[string, string | undefined], SqlError> =>
      Effect.map(Statements.readTopology(this.#database, hash), (text) => [hash, text])
    return Effect.map(Effect.forEach(hashes, read), (entries) => new Map(entries))
  }

  /** Throws for a row that cannot be read. One whose topology was deleted is sent all the same: its queue may exist. */
  #requestFor(row: Statements.Row, unread: ReadonlyMap<string, string | undefined>): Request {
    const hash = row.topology ?? ""
    const text = this.#topologies.has(hash) ? undefined : unread.get(hash)
    if (text !== undefined) this.#topologies.set(hash, toTopology(text))
    return { message: toMessage(row), topology: this.#topologies.get(hash), settings: this.#settings }
  }

  #publish(
    rows: ReadonlyArray<Statements.Row>,
    unread: ReadonlyMap<string, string | undefined>,
    onSent: () => void
  ): Effect.Effect<ReadonlyArray<Failure>> {
    const { outbound, publishing } = this.#core
    return Effect.callback((resume) => {
      const failures: Array<Failure> = []
      const tickets: Array<Ticket> = []
      // One more than the rows, so that answers that come at once do not end the batch inside the loop.
      let pending = rows.length + 1
      const countDown = (): void => {
        if (--pending === 0) resume(Effect.succeed(failures))
      }
      for (const row of rows) {
        const done = (reason: Reason | undefined): void => {
          if (reason !== undefined) {
            const fate = fateOf(reason, {
              toQueue: row.kind === "queue",
              attempts: row.attempts + 1,
              maxAttempts: this.#maxAttempts,
              connected: isFlowing(publishing.state)
            })
            failures.push({ row, reason, fate })
          }
          countDown()
        }
        let request: Request
        try {
          request = this.#requestFor(row, unread)
        } catch (cause) {
          done(unencodable(cause))
          continue
        }
        tickets.push(outbound.send(request, done))
      }
      onSent()
      countDown()
      return Effect.sync(() => tickets.toReversed().forEach((ticket) => ticket.cancel()))
    })
  }

  /** One log line for each fate, so that a million bad rows are not a million lines. */
  #tell(destination: string, published: number, failures: ReadonlyArray<Failure>): void {
    const log = Effect.runForkWith(this.#context)
    const count = Metrics.byOutcome(Metrics.outboxRows, { table: this.#database.names.label, destination })
    if (published > 0) count("published").updateUnsafe(published, this.#context)
    for (const tag of ["kept", "postponed", "set_aside"] as const) {
      const [first, ...others] = failures.filter(({ fate }) => fate._tag === tag)
      if (first === undefined) continue
      count(tag).updateUnsafe(1 + others.length, this.#context)
      const which = `row ${first.row.id}${others.length > 0 ? ` and ${others.length} more` : ""}`
      const what = `${which} for "${printable(destination)}": ${first.reason.message}`
      if (tag === "postponed") log(Effect.logWarning(`The outbox will try again later with ${what}`))
      if (tag === "set_aside") log(Effect.logError(`The outbox set aside ${what}. See Outbox.listSetAside`))
    }
  }
}
