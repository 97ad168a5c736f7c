import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { eventually, privateNode, spawnProgram, vhostOn } from "../support/index.ts"

const table = [
  { kind: "good", attempts: [0], dead: false },
  { kind: "failing twice", attempts: [0, 1, 2], dead: false },
  { kind: "always failing", attempts: [0, 1, 2, 3], dead: true },
  { kind: "permanent", attempts: [0], dead: true },
  { kind: "throwing", attempts: [0, 1, 2, 3], dead: true },
  { kind: "malformed", attempts: [], dead: true }
]

const jobs = Array.from({ length: 10_000 }, (_, id) => ({ id, ...table[id % table.length] }))
const bodyOf = ({ id, kind }) => (kind === "malformed" ? `{"id":${id},` : JSON.stringify({ id, kind }))
const patiently = { timeout: "4 minutes" }

it.live("10,000 mixed jobs each end where the table says, through a broker restart and a SIGTERM", () =>
  Effect.gen(function* () {
    const node = yield* privateNode()
    const vhost = yield* vhostOn(node)
    const startWorker = spawnProgram("test/slow/programs/mixedWorker.ts", { args: [vhost.url] })
    const working = Effect.map(vhost.queues, (queues) =>
      queues.some(({ name, ready, unacked }) => name !== "jobs_dlq" && ready + unacked > 0)
    )
    const attemptsBy = (worker, count) => eventually(() => worker.lines().length > count, undefined, patiently)

    const first = yield* startWorker
    yield* eventually(vhost.consumers, (consumers) => consumers.length, patiently)
    yield* first.signal("SIGSTOP")
    yield* vhost.client.publishAll("jobs", jobs.map(bodyOf), (id) => ({ messageId: String(id) }))
    yield* first.signal("SIGCONT")

    yield* attemptsBy(first, 2000)
    yield* Effect.promise(node.restart)
    yield* attemptsBy(first, first.lines().length + 2000)
    yield* first.signal("SIGTERM")
    expect(yield* first.exit).toEqual({ code: 130, signal: null })
    expect(yield* working, "both faults came in the middle of the work").toBe(true)

    const second = yield* startWorker
    const deadLetters = []
    const attempts = jobs.map(() => [])
    const expectedAttempts = jobs.flatMap((job) => job.attempts).length
    const printed = () => [...first.lines(), ...second.lines()]
    yield* eventually(() => new Set(printed()).size >= expectedAttempts, undefined, patiently)
    yield* eventually(working, (busy) => !busy, patiently)
    yield* eventually(
      Effect.map(vhost.client.takeAll("jobs_dlq"), (taken) => deadLetters.push(...taken)),
      () => new Set(deadLetters.map(({ text }) => text)).size >= jobs.filter((job) => job.dead).length,
      patiently
    )

    for (const [id, retryCount] of [...new Set(printed())].map((line) => line.split(" ")))
      attempts[id].push(+retryCount)
    const dead = new Map(deadLetters.map((letter) => [Number(letter.properties.messageId), letter]))
    const misplaced = jobs.filter((job) => {
      const letter = dead.get(job.id)
      if (String(attempts[job.id].toSorted()) !== String(job.attempts)) return true
      if (!job.dead) return letter !== undefined
      const retries = letter?.properties.headers["x-retry-count"] ?? 0
      return letter?.text !== bodyOf(job) || retries !== (job.attempts.at(-1) ?? 0)
    })
    expect(misplaced).toEqual([])
    expect(first.stderr() + second.stderr()).toBe("")
  })
)
