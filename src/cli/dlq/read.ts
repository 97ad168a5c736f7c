// `dlq list`, `dlq show` and `dlq summary`.
import * as Argument from "effect/cli/Argument"
import * as Command from "effect/cli/Command"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import * as DeadLetters from "../../DeadLetters.ts"
import { byDeath } from "../../internal/deadLetters/letter.ts"
import { look, type Seen } from "../../internal/deadLetters/look.ts"
import { brokerFor, connection } from "../connection.ts"
import * as Flags from "../flags.ts"
import { counted, figure, note, print, printJson, width } from "../output.ts"
import { type Column, table } from "../table.ts"
import { choose, filters, idOf } from "./choice.ts"
import { ageOf, detailsOf, errorOf, previewOf } from "./present.ts"
import { recordOf } from "./record.ts"

const shared = { dlq: Flags.dlq, json: Flags.json, connection }

const DEFAULT_ROWS = 50

const printRecords = Effect.fnUntraced(function* (records: ReadonlyArray<string>) {
  yield* print(["["])
  for (const [index, record] of records.entries()) yield* print([index < records.length - 1 ? `${record},` : record])
  yield* print(["]"])
})

/** Only a shared DLQ needs the column, which comes first, that says where each is from. */
const withOrigin = (queue: string, columns: ReadonlyArray<Column>, rows: ReadonlyArray<ReadonlyArray<string>>) =>
  rows.every(([origin]) => origin === queue)
    ? table(
        columns,
        rows.map((row) => row.slice(1)),
        width()
      )
    : table([{ title: "QUEUE", kind: "prose" }, ...columns], rows, width())

const none = (deadLetterQueue: string, filtered: boolean) =>
  print([`"${deadLetterQueue}" has no dead letters${filtered ? " that match" : ""}`])

const listColumns: ReadonlyArray<Column> = [
  { title: "ID", kind: "name" },
  { title: "AGE", kind: "number" },
  { title: "TRIES", kind: "number" },
  { title: "REASON", kind: "prose" },
  { title: "BODY", kind: "prose" }
]

export const list = Command.make(
  "list",
  {
    queue: Flags.queue,
    filters,
    limit: Flags.optional(Flags.count("limit"), `The latest so many. Default: ${DEFAULT_ROWS}, or all as JSON`),
    ...shared
  },
  Effect.fnUntraced(function* (flags) {
    const { deadLetterQueue, definition, filter, now } = yield* choose(flags)
    const limit = flags.limit ?? (flags.json ? Infinity : DEFAULT_ROWS)
    const cellsOf = ({ letter, message }: Seen): Array<string> =>
      flags.json
        ? [JSON.stringify(recordOf(letter, message, deadLetterQueue))]
        : [
            letter.queue,
            idOf(letter),
            ageOf(letter.deadAt, now),
            figure(letter.attempts),
            errorOf(letter) || letter.reason,
            previewOf(letter)
          ]

    let total = 0
    let rows: Array<{ deadAt: Date | undefined; cells: Array<string> }> = []
    const trim = (): void => void (rows = rows.toSorted(byDeath).slice(Math.max(0, rows.length - limit)))
    yield* Stream.runForEachArray(look(definition, { filter }), (batch) =>
      Effect.sync(() => {
        total += batch.length
        for (const seen of batch) rows.push({ deadAt: seen.letter.deadAt, cells: cellsOf(seen) })
        if (rows.length > 2 * limit) trim()
      })
    )
    trim()

    const cells = rows.map((row) => row.cells)
    if (flags.json) return yield* printRecords(cells.flat())
    if (total === 0) return yield* none(deadLetterQueue, filter !== undefined)
    yield* print(withOrigin(flags.queue, listColumns, cells))
    if (total > rows.length) yield* note(`The latest ${figure(rows.length)} of ${figure(total)}. --limit shows more`)
  })
).pipe(
  Command.provide((flags) => brokerFor(flags.connection)),
  Command.withDescription("List dead letters by time of death"),
  Command.withExamples([
    { command: "effect-rabbitmq dlq list image_resize --newer-than 1h", description: "The last hour's" },
    { command: "effect-rabbitmq dlq list image_resize --json | jq -r '.[].id'", description: "Every id" }
  ])
)

export const show = Command.make(
  "show",
  { queue: Flags.queue, id: Argument.String("id").pipe(Argument.withDescription("As dlq list shows it")), ...shared },
  Effect.fnUntraced(function* (flags) {
    const choice = yield* choose({ ...flags, filters: { ids: [flags.id.trim()] } })
    const found = yield* Stream.runCollect(look(choice.definition, { filter: choice.filter }))
    yield* choice.everyIdFound
    const sorted = found.toSorted((a, b) => byDeath(a.letter, b.letter))
    yield* flags.json
      ? printRecords(sorted.map((one) => JSON.stringify(recordOf(one.letter, one.message, choice.deadLetterQueue))))
      : print(sorted.flatMap(({ letter }) => ["", ...detailsOf(letter, choice.now)]).slice(1))
  })
).pipe(
  Command.provide((flags) => brokerFor(flags.connection)),
  Command.withDescription("Show one dead letter in full"),
  Command.withExamples([{ command: "effect-rabbitmq dlq show image_resize job-42" }])
)

interface Group {
  readonly queue: string
  readonly reason: string
  readonly errorTag: string | undefined
  count: number
  oldest: Date | undefined
  newest: Date | undefined
  /** Of the newest. */
  errorMessage: string | undefined
}

const addTo = (groups: Map<string, Group>, { deadAt, error, queue, reason }: DeadLetters.DeadLetter) => {
  const key = JSON.stringify([queue, reason, error?.tag])
  const times = { oldest: deadAt, newest: deadAt }
  const group = groups.getOrInsert(key, {
    queue,
    reason,
    errorTag: error?.tag,
    errorMessage: error?.message,
    count: 0,
    ...times
  })
  group.count++
  if (deadAt !== undefined && deadAt <= (group.oldest ?? deadAt)) group.oldest = deadAt
  if (deadAt !== undefined && deadAt >= (group.newest ?? deadAt)) {
    group.newest = deadAt
    group.errorMessage = error?.message
  }
  return groups
}

const summaryColumns: ReadonlyArray<Column> = [
  { title: "COUNT", kind: "number" },
  { title: "OLDEST", kind: "number" },
  { title: "NEWEST", kind: "number" },
  { title: "REASON", kind: "name" },
  { title: "LATEST ERROR", kind: "prose" }
]

export const summary = Command.make(
  "summary",
  { queue: Flags.queue, filters, ...shared },
  Effect.fnUntraced(function* (flags) {
    const { deadLetterQueue, definition, filter, now } = yield* choose(flags)
    const found = yield* Stream.runFold(
      DeadLetters.stream(definition, { filter }),
      () => new Map<string, Group>(),
      addTo
    )
    const groups = [...found.values()].toSorted((a, b) => b.count - a.count)
    const total = groups.reduce((sum, { count }) => sum + count, 0)
    if (flags.json) return yield* printJson({ total, groups })
    if (total === 0) return yield* none(deadLetterQueue, filter !== undefined)
    const rows = groups.map((group) => [
      group.queue,
      figure(group.count),
      ageOf(group.oldest, now),
      ageOf(group.newest, now),
      group.reason,
      errorOf({
        error: group.errorTag === undefined ? undefined : { tag: group.errorTag, message: group.errorMessage ?? "" }
      })
    ])
    const hint = groups.some(({ errorTag, reason }) => reason === "rejected" && errorTag === undefined)
      ? [
          `Why one was rejected is in the worker's log, by its id.`,
          `A queue with deadLetter: "annotated" shows it here.`
        ]
      : []
    yield* print([...withOrigin(flags.queue, summaryColumns, rows), "", counted(total, "dead letter"), ...hint])
  })
).pipe(
  Command.provide((flags) => brokerFor(flags.connection)),
  Command.withDescription("Count dead letters by reason"),
  Command.withExamples([{ command: "effect-rabbitmq dlq summary image_resize" }])
)
