import { expect, it } from "@effect/vitest"
import { Effect, Schema } from "effect"
import { Publisher, WorkQueue } from "effect-rabbitmq"
import { bury, numbersIn, upTo } from "../../support/deadLetters.ts"
import { eventually, eventuallyEqual, proxyTo } from "../../support/index.ts"
import type { InShell } from "./shell.ts"

/** What is in the queue and in its DLQ, once the broker has taken back what the command held. */
const whereabouts = Effect.fnUntraced(function* (vhost) {
  yield* eventually(vhost.counts("jobs_dlq"), ({ unacked }) => unacked === 0)
  const [home, dead] = [yield* numbersIn(vhost, "jobs"), yield* numbersIn(vhost, "jobs_dlq")]
  return { home, all: [...home, ...dead].toSorted((a, b) => a - b) }
})

export const changeTests = (inShell: InShell) => {
  it.live(
    "dlq replay obeys --dry-run, --id and --limit, and names an id that is not there",
    inShell(function* ({ command, json, output, vhost }) {
      yield* bury(vhost, 10)
      expect(yield* output("dlq replay jobs --dry-run")).toBe('Would replay 10 dead letters from "jobs_dlq"\n')
      expect(yield* command("dlq replay jobs --id id-7 --id id-77")).toEqual({
        code: 1,
        stdout: 'Replayed 1 dead letter from "jobs_dlq"\n',
        stderr: 'error: "jobs_dlq" has no dead letter with the id "id-77"\n'
      })
      expect(yield* numbersIn(vhost, "jobs")).toEqual([7])
      expect(yield* json("dlq replay jobs --limit 4")).toEqual({ replayed: 4, dryRun: false })
      expect([yield* vhost.client.depth("jobs"), yield* vhost.client.depth("jobs_dlq")]).toEqual([4, 5])
    })
  )

  it.live(
    "dlq replay says how far it came when a queue is gone",
    inShell(function* ({ error, vhost }) {
      yield* bury(vhost, 4, (index) => (index === 1 ? { "x-dead-queue": "gone" } : {}))
      expect(yield* error("dlq replay jobs")).toMatch(
        /^Replayed 3, and the rest are still dead letters.*no queue "gone"/
      )
      expect(yield* numbersIn(vhost, "jobs_dlq")).toEqual([1])
    })
  )

  it.live(
    "Ctrl-C under a replay's progress bar leaves each message in one place, and says how many moved",
    inShell(function* ({ inTerminal, vhost }) {
      yield* bury(vhost, 1000)
      const replaying = yield* inTerminal("dlq replay jobs --rate 40", 40)
      yield* replaying.shows(" of 1,000")
      replaying.type("\u0003")
      const { code, stdout } = yield* replaying.result
      const { all, home } = yield* whereabouts(vhost)
      expect(code).toBe(130)
      expect(stdout).toMatch(/\[[#-]+\] Replayed \d+ of 1,000/)
      expect(stdout).toContain(`Stopped. Replayed ${home.length}, and the rest are still dead letters`)
      expect(all).toEqual(upTo(1000))
    })
  )

  for (const method of ["basic.deliver", "basic.publish", "basic.ack"]) {
    it.live(
      `SIGKILL at a ${method} of a replay loses nothing`,
      inShell(function* ({ start, vhost }) {
        yield* bury(vhost, 600)
        const proxy = yield* proxyTo(vhost.url)
        const replaying = yield* start(`exec effect-rabbitmq dlq replay jobs --url ${proxy.url}`)
        let left = method === "basic.ack" ? 2 : 150
        // From then on nothing passes, so what the command has sent and the broker has not seen is lost with it.
        proxy.intercept((frame) => {
          if (frame.method === method && (method !== "basic.ack" || frame.from === "client") && --left === 0) {
            replaying.signal("SIGKILL")
          }
          return left > 0 ? "pass" : "drop"
        })
        expect((yield* replaying.result).code).toBeNull()
        const { all, home } = yield* whereabouts(vhost)
        expect(home.length).toBeGreaterThan(0)
        expect([...new Set(all)]).toEqual(upTo(600))
      })
    )
  }

  it.live(
    "dlq purge without a terminal needs --yes",
    inShell(function* ({ error, json, output, vhost }) {
      yield* bury(vhost, 5)
      expect(yield* error("dlq purge jobs")).toBe(
        'This would delete 5 dead letters from "jobs_dlq" for good. Add --yes to do it'
      )
      expect(yield* error("dlq purge jobs --yes --id id-1 --id id-11")).toContain('no dead letter with the id "id-11"')
      expect(yield* json("dlq purge jobs --yes --dry-run")).toEqual({ deleted: 5, dryRun: true })
      expect(yield* output("dlq purge jobs --yes --id id-1")).toBe('Deleted 1 dead letter from "jobs_dlq"\n')
      expect(yield* numbersIn(vhost, "jobs_dlq")).toEqual([0, 2, 3, 4])
    })
  )

  it.live(
    "dlq purge asks in a terminal, and spares what dies while it waits",
    inShell(function* ({ inTerminal, vhost }) {
      yield* bury(vhost, 3)
      for (const [keys, code] of [
        ["\r", 1],
        ["yarn\r", 1],
        ["\u0003", 130],
        ["Yes\r", 0]
      ]) {
        const purging = yield* inTerminal("dlq purge jobs")
        yield* purging.shows('Delete 3 dead letters from "jobs_dlq" for good?')
        if (code === 0) yield* vhost.client.publish("jobs_dlq", 99)
        purging.type(keys)
        expect((yield* purging.result).code).toBe(code)
      }
      expect(yield* numbersIn(vhost, "jobs_dlq")).toEqual([99])
    })
  )

  it.live(
    "dlq purge deletes another queue's dead letters from a shared DLQ only by name",
    inShell(function* ({ error, json, vhost }) {
      yield* vhost.client.declareQueue("mail")
      yield* bury(vhost, 6, (index) => ({ "x-dead-queue": ["mail", "jobs", "sms"][index % 3] }))
      expect(yield* error("dlq purge mail --dlq jobs_dlq --yes")).toContain('also holds dead letters of "jobs"')
      expect(yield* json("dlq purge mail --dlq jobs_dlq --yes --from mail --from sms")).toMatchObject({ deleted: 4 })
      expect(yield* numbersIn(vhost, "jobs_dlq")).toEqual([1, 4])
    })
  )

  it.live(
    "dlq purge does not delete a whole pack for the id of one item",
    inShell(function* ({ error, json, vhost }) {
      const Packed = WorkQueue.make("packed", { schema: Schema.Number, packing: true })
      yield* Publisher.publishAll(Packed, [1, 2, 3], (n) => ({ messageId: `id-${n}` }))
      yield* vhost.client.withChannel(async (channel) => channel.nack(await channel.get("packed"), false, false))
      yield* eventuallyEqual(vhost.client.depth("packed_dlq"), 1)
      const line = yield* error("dlq purge packed --yes --id id-2")
      expect(line).toContain("in a pack of 3")
      expect(yield* json(`dlq purge packed --yes ${line.match(/--id .*/)}`)).toMatchObject({ deleted: 1 })
    })
  )
}
