import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { bury } from "../../support/deadLetters.ts"
import { proxyTo } from "../../support/index.ts"
import type { InShell } from "./shell.ts"

const dlqCommands = ["list", "show", "summary", "replay", "purge", "export", "import"].map((name) => `dlq ${name}`)

const definitions = `
import { Codec, WorkQueue } from "effect-rabbitmq"
export const queues = [WorkQueue.make("mail", { codec: Codec.text, retry: { delays: ["5 seconds"] } })]
setInterval(() => {}, 1000)
`

export const usageTests = (inShell: InShell) => {
  it.live(
    "runs from npx in a project that has only this package",
    inShell(function* ({ run, vhost }) {
      yield* bury(vhost, 2)
      expect(yield* run("npx --no -- effect-rabbitmq dlq replay jobs")).toMatchObject({
        code: 0,
        stdout: 'Replayed 2 dead letters from "jobs_dlq"\n'
      })
      expect(yield* vhost.client.depth("jobs")).toBe(2)
    })
  )

  it.live(
    "has examples in the help of each command",
    inShell(function* ({ output }) {
      for (const name of ["", "dlq", "status", "publish", "topology", ...dlqCommands]) {
        expect((yield* output(`${name} --help`)).split("EXAMPLES")[1]).toContain(`effect-rabbitmq ${name}`)
      }
      expect(yield* output("--version")).toMatch(/^effect-rabbitmq v\d+\.\d+\.\d+/)
    })
  )

  it.live(
    "answers a misuse with one line, and changes nothing",
    inShell(function* ({ error, vhost }) {
      yield* bury(vhost, 1)
      for (const [args, line] of [
        ["dlq lst jobs", 'There is no command "lst". Try list. See effect-rabbitmq dlq --help'],
        ["dlq replay", "Missing required argument: queue"],
        ["dlq replay jobs --dryrun", "There is no flag --dryrun. Try --dry-run"],
        ["dlq replay jobs id-0", 'Unexpected positional argument: "id-0"'],
        ["dlq replay jobs --limit 1 --limit 2", "at most 1"],
        ["dlq replay jobs --limit -1", "a whole number from 0 up"],
        ["dlq replay jobs --rate 0", "Invalid rate"],
        ["dlq purge jobs --yes --id ''", "Missing value for flag --id"],
        ["dlq purge jobs --yes --older-than 3", /^Invalid --older-than: it has a number without a unit/]
      ]) {
        expect(yield* error(args)).toMatch(line)
      }
      expect(yield* vhost.client.depth("jobs_dlq")).toBe(1)
    })
  )

  it.live(
    "refuses a mistyped queue, and creates nothing",
    inShell(function* ({ error, vhost, write }) {
      const names = Effect.map(vhost.queues, (queues) => queues.map(({ name }) => name).toSorted())
      const before = yield* names
      write("one.jsonl", '{"queue":"josb","json":1}')
      for (const args of [
        ...["status", "dlq list", "dlq summary", "dlq replay", "dlq purge", "dlq export"].map((name) => `${name} josb`),
        "dlq show josb id-0",
        "dlq list josb --dlq jobs_dlq",
        "publish josb one.jsonl",
        "dlq import one.jsonl"
      ]) {
        expect(yield* error(args)).toMatch(/there is no queue "josb/i)
      }
      expect(yield* names).toEqual(before)
    })
  )

  it.live(
    "finds the broker by --url, a prefix or fields, and prints no password",
    inShell(function* ({ error, json, vhost }) {
      const wrong = { RABBITMQ_URL: vhost.url.replace("guest@", "hunter2@") }
      const { hostname, port } = new URL(vhost.url)
      const fields = { RABBITMQ_URL: "", RABBITMQ_HOST: hostname, RABBITMQ_PORT: port, RABBITMQ_VHOST: vhost.name }
      const empty = { total: 0, groups: [] }
      expect(yield* json(`dlq summary jobs --url ${vhost.url}`, wrong)).toEqual(empty)
      expect(yield* json("dlq summary jobs --prefix AI_", { ...wrong, AI_RABBITMQ_URL: vhost.url })).toEqual(empty)
      expect(yield* json("dlq summary jobs", fields)).toEqual(empty)

      const proxy = yield* proxyTo(wrong.RABBITMQ_URL)
      void proxy.cutWhen(() => true)
      const lines = [
        yield* error("status jobs", wrong),
        yield* error(`status jobs --url ${proxy.url}`),
        yield* error(`status jobs ${wrong.RABBITMQ_URL}`),
        yield* error("status jobs", { ...wrong, RABBITMQ_HEARTBEAT: "often" })
      ]
      const causes = ['refused the user "guest"', new URL(proxy.url).host, "guest:***@", "RABBITMQ_HEARTBEAT"]
      expect(lines).toEqual(causes.map((cause) => expect.stringContaining(cause)))
      expect(lines.join()).not.toContain("hunter2")
    })
  )

  it.live(
    "topology prints definitions that the library accepts, or a diagram",
    inShell(function* ({ error, output, vhost, run, write }) {
      write("queues.js", definitions)
      const { bindings, exchanges, queues } = JSON.parse(yield* output("topology queues.js --vhost shop"))
      expect(queues.map(({ name, vhost: host }) => `${host}/${name}`)).toEqual([
        "shop/mail",
        "shop/mail_retry_5s",
        "shop/mail_dlq"
      ])
      expect(bindings).toHaveLength(3)
      yield* vhost.client.withChannel(async (channel) => {
        for (const one of exchanges) await channel.assertExchange(one.name, one.type, one)
        for (const one of queues) await channel.assertQueue(one.name, one)
        for (const one of bindings) await channel.bindQueue(one.destination, one.source, one.routing_key, one.arguments)
      })
      write(
        "declare.js",
        `
      import { Effect } from "effect"
      import { Broker, Topology } from "effect-rabbitmq"
      import { queues } from "./queues.js"
      await Effect.runPromise(Effect.provide(Topology.declare(...queues), Broker.layerConfig()))
      process.exit()`
      )
      expect(yield* run("node declare.js")).toMatchObject({ code: 0, stderr: "" })

      expect((yield* output("topology queues.js --format mermaid")).split("\n")).toEqual(
        expect.arrayContaining(["flowchart LR", '  n1["mail"]', '  n2["mail_retry_5s"]', '  n2 -.->|"after 5s"| n1'])
      )
      write(
        "typed.ts",
        `import { Codec, WorkQueue } from "effect-rabbitmq"
        const limit: bigint = 2n ** 60n + 1n
        export default WorkQueue.make("big", { codec: Codec.text, arguments: { "x-max-length-bytes": limit } })`
      )
      expect(yield* output("topology typed.ts")).toContain('"x-max-length-bytes": 1152921504606846977')

      write("none.js", "export const a = 1")
      write("throws.js", 'throw new Error("no\\nconfig")')
      expect(yield* error("topology none.js")).toBe('"none.js" exports no WorkQueue, Exchange or Topology')
      expect(yield* error("topology throws.js")).toBe('Cannot load "throws.js": no\\nconfig')
      expect(yield* error("topology gone.js")).toMatch(/^Cannot load "gone.js": Cannot find module '[^']*'$/)
    })
  )
}
