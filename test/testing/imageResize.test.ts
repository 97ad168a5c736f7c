import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { freshVhost, spawnProgram } from "../support/index.ts"

const story = [
  "Publishing cat.jpg, beach.jpg and notes.txt",
  "",
  "cat.jpg: resized to 320 px",
  "beach.jpg: storage timed out, so it waits a second in a retry queue",
  "notes.txt: not an image, so no retry can help",
  "beach.jpg: resized to 1024 px on retry 1",
  "",
  'The dead-letter queue keeps {"file":"notes.txt","width":320} after 1 attempt: not an image'
]

const run = Effect.fnUntraced(function* (url) {
  const program = yield* spawnProgram("docs/examples/image-resize.ts", { env: { RABBITMQ_URL: url } })
  const { code } = yield* program.exit
  return { code, lines: program.lines() }
})

describe.concurrent("the image-resize example", () => {
  it.live("tells its story on the in-memory broker, says so, and exits", () =>
    Effect.gen(function* () {
      const lines = ["RABBITMQ_URL is not set, so this runs on the in-memory broker.", ...story]
      expect(yield* run("")).toEqual({ code: 0, lines })
    })
  )

  it.live("tells the same story on RabbitMQ, and again on the same queues", () =>
    Effect.gen(function* () {
      const vhost = yield* freshVhost
      for (const deadLetters of [1, 2]) {
        expect(yield* run(vhost.url)).toEqual({ code: 0, lines: story })
        expect(yield* vhost.client.depth("image_resize_example_dlq")).toBe(deadLetters)
        expect(yield* vhost.client.depth("image_resize_example")).toBe(0)
      }
    })
  )

  it.live("names a malformed RABBITMQ_URL in place of falling back", () =>
    Effect.gen(function* () {
      const { code, lines } = yield* run("not a url")
      expect(code).toBe(1)
      expect(lines.join("\n")).toMatch(/RABBITMQ_URL.*amqp:\/\//s)
    })
  )
})
