import { expect, it } from "@effect/vitest"
import { bury, numbersIn, upTo } from "../../support/deadLetters.ts"
import type { InShell } from "./shell.ts"

const HOUR = 3_600_000

/** The queue's order is not that of death. */
const buryThree = (vhost) =>
  bury(vhost, 3, (index) => ({
    "x-dead-at": Date.now() - [3, 2400, 5][index] * HOUR,
    ...(index !== 1 && { "x-dead-reason": "exhausted", "x-dead-attempts": 4 }),
    ...(index !== 1 && { "x-dead-error-tag": "StorageDown", "x-dead-error-message": `disk ${index} is full` })
  }))

export const readTests = (inShell: InShell) => {
  it.live(
    "dlq list, summary and show say what died, when and why, and leave it there",
    inShell(function* ({ command, error, json, output, vhost }) {
      yield* buryThree(vhost)
      expect((yield* output("dlq list jobs")).split("\n")).toEqual([
        "ID     AGE  TRIES  REASON                       BODY",
        "id-1  100d      1  permanent                    1",
        "id-2    5h      4  StorageDown: disk 2 is full  2",
        "id-0    3h      4  StorageDown: disk 0 is full  0",
        ""
      ])
      expect(yield* command("dlq list jobs --limit 1")).toMatchObject({
        stdout: expect.stringMatching(/^ID.*\nid-0.*\n$/),
        stderr: "The latest 1 of 3. --limit shows more\n"
      })
      expect((yield* output("dlq summary jobs")).split("\n")).toEqual([
        "COUNT  OLDEST  NEWEST  REASON     LATEST ERROR",
        "    2      5h      3h  exhausted  StorageDown: disk 0 is full",
        "    1    100d    100d  permanent",
        "",
        "3 dead letters",
        ""
      ])
      expect(yield* json("dlq summary jobs")).toMatchObject({ total: 3, groups: [{ count: 2 }, { count: 1 }] })
      expect(yield* output("dlq show jobs id-2")).toMatch(
        /^Id +id-2\nQueue +jobs\nReason +exhausted\nError +StorageDown: disk 2 is full\nAttempts +4\n[^]*\n\n2\n$/
      )
      expect(yield* json("dlq show jobs id-2")).toMatchObject([{ id: "id-2", json: 2, attempts: 4 }])
      expect(yield* error("dlq show jobs id-9")).toBe('"jobs_dlq" has no dead letter with the id "id-9"')
      expect(yield* numbersIn(vhost, "jobs_dlq")).toEqual(upTo(3))
      expect(yield* output("dlq list jobs")).toBe('"jobs_dlq" has no dead letters\n')
    })
  )

  it.live(
    "filters choose by id, reason, error and age",
    inShell(function* ({ json, vhost }) {
      yield* buryThree(vhost)
      for (const [filter, expected] of [
        ["--id id-0 --id ' id-1 '", [1, 0]],
        ["--reason Permanent", [1]],
        ["--reason storagedown --older-than 4h", [2]],
        ["--error 'DISK 0'", [0]],
        ["--older-than 90d", [1]],
        ["--newer-than '4 hours'", [0]],
        ["--from other", []]
      ]) {
        expect(
          (yield* json(`dlq list jobs ${filter}`)).map((record) => record.json),
          filter
        ).toEqual(expected)
      }
    })
  )

  it.live(
    "prints no control character of a message, and fits a table to the terminal",
    inShell(function* ({ inTerminal, json, output, vhost }) {
      const nasty = "a\u001b]0;x\u0007\u009b2J\r\u202e\u007f"
      const headers = { [nasty]: nasty, key: Buffer.of(1, 255), "x-dead-queue": "jobs", "x-dead-error-tag": nasty }
      yield* vhost.client.publish("jobs_dlq", nasty.repeat(20), { messageId: nasty, headers })
      const [shownId] = (yield* output("dlq list jobs")).split("\n")[1].split("  ")
      for (const args of ["list jobs", "summary jobs", "export jobs", `show jobs '${shownId}'`]) {
        expect((yield* output(`dlq ${args}`)).replaceAll("\n", "")).toMatch(
          /^[^\p{Cc}\u202e]*\\u001b[^\p{Cc}\u202e]*$/u
        )
      }
      expect(yield* output(`dlq show jobs '${shownId}'`)).toContain("key: 0x01ff")
      expect(yield* json("dlq list jobs")).toMatchObject([{ id: nasty, text: nasty.repeat(20) }])
      const { stdout } = yield* (yield* inTerminal("dlq list jobs", 50)).result
      expect(Math.max(...stdout.split("\r\n").map((line) => line.length))).toBe(50)
    })
  )

  it.live(
    "an export into a pipe that closes early loses nothing",
    inShell(function* ({ run, vhost }) {
      yield* bury(vhost, 2000)
      expect(yield* run("effect-rabbitmq dlq export jobs | head -n 1")).toMatchObject({
        stdout: expect.stringMatching(/^\{"id":"id-0".*\n$/),
        stderr: ""
      })
      expect(yield* vhost.client.depth("jobs_dlq")).toBe(2000)
    })
  )
}
