import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { connect } from "amqplib"
import { Effect } from "effect"
import { launchCluster, prepareCluster } from "../../scripts/chaos/cluster.ts"
import { runChaos } from "../../scripts/chaos/run.ts"
import { faultKinds } from "../../scripts/chaos/schedule.ts"
import { currentVersion } from "../../scripts/rabbitmq/find.ts"
import { spawnProgram, tempDirectory } from "../support/index.ts"

// RabbitMQ 3.10 can strand retries after a change of leader, whatever the client does: see docs/guarantees.md.
describe("the short chaos run", () => {
  it.live(
    "loses nothing and resumes after every kind of fault",
    () =>
      Effect.gen(function* () {
        const run = yield* spawnProgram("scripts/chaos/main.ts", { args: ["--short", "--rabbitmq", currentVersion] })

        expect(yield* run.exit, run.output()).toEqual({ code: 0, signal: null })
        const figure = (label) => Number(run.stdout().match(`${label} +([\\d,]+)`)?.[1].replaceAll(",", ""))
        expect(figure("messages confirmed")).toBeGreaterThanOrEqual(20_000)
        expect(figure("succeeded") + figure("dead-lettered")).toBe(figure("messages confirmed"))
        for (const label of ["dead-lettered", "retries", ...faultKinds]) expect(figure(label), label).toBeGreaterThan(0)
      }),
    600_000
  )
})

describe("a node that dies under a cancelled consumer", () => {
  it("strands its message until the leader changes, which the run does for that queue alone", async () => {
    const nodes = await launchCluster(currentVersion)
    try {
      const cluster = await prepareCluster(nodes)
      const [lasting, doomed] = await Promise.all(
        cluster.urls.slice(0, 2).map(async (url) => (await connect(url)).on("error", () => {}).createChannel())
      )
      for (const [queue, channel] of Object.entries({ held: lasting, stranded: doomed })) {
        await lasting.assertQueue(queue, { arguments: { "x-queue-type": "quorum" } })
        lasting.sendToQueue(queue, Buffer.from("a"))
        await new Promise((resolve) => void channel.consume(queue, resolve, { consumerTag: queue }))
        await channel.cancel(queue)
      }
      await cluster.nodes[1].kill()
      await cluster.nodes[1].start()
      await cluster.whole()
      const ready = async (queue) => (await lasting.checkQueue(queue)).messageCount

      expect(await ready("stranded")).toBe(0)
      expect(await cluster.freeStranded()).toEqual(["stranded"])
      await expect.poll(() => ready("stranded"), { timeout: 30_000 }).toBe(1)
      expect(await ready("held")).toBe(0)
    } finally {
      await nodes.dispose()
    }
  }, 300_000)
})

describe.concurrent("the checker", () => {
  let cluster
  beforeAll(async () => void (cluster = await launchCluster(currentVersion)))
  afterAll(() => cluster?.dispose())

  const violationsOf = Effect.fnUntraced(function* (flaw, kind) {
    const options = { seed: 1, messages: 8000, faults: 8, kinds: [kind], flaw, log: () => {} }
    const directory = yield* tempDirectory
    return (yield* Effect.promise(() => runChaos(cluster, { ...options, directory }))).violations
  })

  it.live("finds what a worker loses by acking before its handler has run", () =>
    Effect.gen(function* () {
      const violations = yield* violationsOf("ack-before-handler", "worker-sigkill")
      expect(new Set(violations.map(({ rule }) => rule))).toEqual(new Set(["lost"]))
    })
  )

  it.live("finds what a worker loses by acking before its retry copy is confirmed", () =>
    Effect.gen(function* () {
      const violations = yield* violationsOf("ack-before-confirm", "link-cut-at-publish")
      expect(new Set(violations.map(({ rule }) => rule))).toEqual(new Set(["lost"]))
      // Only a message that needs a copy is at risk.
      for (const { detail } of violations) expect(detail).toMatch(/Once|asksToWait|alwaysFails/)
    })
  )
})
