import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { bury, numbersIn, upTo } from "../../support/deadLetters.ts"
import type { InShell } from "./shell.ts"

const texts = (vhost) => Effect.map(vhost.client.takeAll("jobs"), (all) => all.map(({ text }) => text))

export const inputTests = (inShell: InShell) => {
  it.live(
    "publish sends JSON or JSON Lines, from a file or a pipe, however it was saved",
    inShell(function* ({ json, run, vhost, write }) {
      write("saved.jsonl", '\ufeff{"id": 9007199254740993}\r\n\r\n{\r\n  "name": "é  ü"\r\n}')
      expect(yield* json("publish jobs saved.jsonl")).toEqual({ sent: 2 })
      const properties = { contentType: "application/json", deliveryMode: 2, messageId: expect.any(String) }
      expect(yield* vhost.client.takeAll("jobs")).toMatchObject([
        { text: '{"id":9007199254740993}', properties },
        { text: '{"name":"é  ü"}', properties }
      ])
      expect(yield* run("seq 0 1499 | effect-rabbitmq publish jobs")).toEqual({
        code: 0,
        stdout: 'Sent 1,500 messages to "jobs"\n',
        stderr: ""
      })
      expect(yield* texts(vhost)).toEqual(upTo(1500).map(String))
    })
  )

  it.live(
    "publish does not guess whether an array is one message",
    inShell(function* ({ error, output, vhost, write }) {
      write("list.json", "[1, [2]]")
      expect(yield* error("publish jobs list.json")).toContain("--array whole or --array each")
      for (const how of ["each", "whole"]) yield* output(`publish jobs list.json --array ${how}`)
      expect(yield* texts(vhost)).toEqual(["1", "[2]", "[1,[2]]"])
    })
  )

  it.live(
    "a bad line is reported by its number, with how many were sent",
    inShell(function* ({ error, vhost, write }) {
      write("bad.jsonl", "1\n\n2\n{oops}\n3\n")
      expect(yield* error("publish jobs bad.jsonl")).toMatch(/^Line 4: not JSON: .*Sent 2 messages before it$/)
      write("bad.jsonl", '{"queue":"jobs","json":3}\n{"queue":"jobs","jsno":4}\n')
      expect(yield* error("dlq import bad.jsonl")).toMatch(
        /^Line 2: not a line of dlq export.*Sent 1 message before it$/
      )
      expect(yield* error("publish jobs gone.jsonl")).toMatch(/^Cannot read "gone.jsonl": ENOENT/)
      expect(yield* texts(vhost)).toEqual(["1", "2", "3"])
    })
  )

  it.live(
    "publish counts only what the broker took",
    inShell(function* ({ error, vhost, write }) {
      yield* vhost.client.declareQueue("small", { "x-max-length": 3, "x-overflow": "reject-publish" })
      write("five.jsonl", upTo(5).join("\n"))
      expect(yield* error("publish small five.jsonl")).toMatch(/^Line 4: .*Sent 3 messages in all, and \d failed$/)
      expect(yield* numbersIn(vhost, "small")).toEqual(upTo(3))
    })
  )

  it.live(
    "an export brings back a purged dead letter, with its bytes and typed headers",
    inShell(function* ({ json, output, vhost, write }) {
      const body = Buffer.from(upTo(256))
      const own = {
        bytes: Buffer.of(0, 255),
        when: { "!": "timestamp", value: 1_700_000_000 },
        nested: { list: [1.5, "é"] }
      }
      const headers = { ...own, "x-dead-queue": "jobs", "x-dead-reason": "malformed", "x-dead-at": 1.7e12 }
      const identity = { messageId: "m", correlationId: "c", timestamp: 1_600_000_000, type: "t" }
      yield* vhost.client.publish("jobs_dlq", body, { ...identity, headers })
      write("backup.jsonl", yield* output("dlq export jobs"))
      expect(yield* json("dlq purge jobs --yes")).toMatchObject({ deleted: 1 })
      expect(yield* json("dlq import backup.jsonl --as-dead")).toEqual({ sent: 1 })
      expect(yield* vhost.client.takeAll("jobs_dlq")).toMatchObject([
        { content: body, properties: { ...identity, headers } }
      ])
      yield* output("dlq import backup.jsonl")
      const [sent] = yield* vhost.client.takeAll("jobs")
      expect(sent).toMatchObject({ content: body, properties: { ...identity, headers: own } })
      expect(sent.properties.headers).not.toHaveProperty("x-dead-reason")
    })
  )

  it.live(
    "a message is mended between export and import, and may go to another queue",
    inShell(function* ({ run, vhost }) {
      yield* bury(vhost, 3)
      yield* vhost.client.declareQueue("other")
      const mend = `effect-rabbitmq dlq export jobs --id id-1 | sed 's/"json":1/"json":11/' | effect-rabbitmq dlq import`
      expect(yield* run(`${mend} && ${mend} --to other`)).toMatchObject({ code: 0 })
      for (const queue of ["jobs", "other"]) {
        expect(yield* vhost.client.takeAll(queue)).toMatchObject([{ text: "11", properties: { messageId: "id-1" } }])
      }
      expect(yield* numbersIn(vhost, "jobs_dlq")).toEqual(upTo(3))
    })
  )
}
