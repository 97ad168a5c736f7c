// A worker for the plain queue on amqplib alone, to show that the checker can fail. It is right but for one flaw:
// it acks before its handler has run, or before its retry copy is confirmed.
import { type ChannelModel, type ConfirmChannel, connect, type ConsumeMessage } from "amqplib"
import { setTimeout as sleep } from "node:timers/promises"
import { journalWriter } from "./ledger.ts"
import {
  type Assignment,
  assignment,
  type Body,
  concurrency,
  type Flaw,
  MAX_RETRIES,
  type Result,
  resultOf,
  RETRY_MILLIS,
  scripts
} from "./workload.ts"

const own = assignment<Assignment & { readonly flaw: Flaw }>()
const record = journalWriter(own.journal)
const scriptOf = scripts(own)

const routes: Readonly<Partial<Record<Result, string>>> = {
  transient: `plain_retry_${RETRY_MILLIS}ms`,
  threw: `plain_retry_${RETRY_MILLIS}ms`,
  retryAfter: "plain_retry_1s",
  requeue: "plain"
}

/** Handlers wait their turn in these lines, since an early ack defeats the prefetch. */
const lines = Array.from({ length: concurrency.plain }, () => Promise.resolve())

const handle = async (body: Body, retryCount: number, requeued: boolean): Promise<Result> => {
  const { fate, millis } = scriptOf(body.id)
  const attempt = { ...body, retryCount }
  const result = resultOf(fate, retryCount, requeued)
  record("plain", { _tag: "Started", attempts: [attempt] })
  await sleep(millis)
  record("plain", { _tag: "Ended", attempts: [{ ...attempt, result }] })
  return result
}

const copy = (channel: ConfirmChannel, message: ConsumeMessage, route: string, headers: object): Promise<unknown> =>
  new Promise((resolve, reject) => {
    const options = { persistent: true, messageId: message.properties.messageId, headers }
    channel.publish("plain_routes", route, message.content, options, (error) => (error ? reject(error) : resolve(true)))
  })

const settle = async (message: ConsumeMessage, copies: ConfirmChannel, ack: () => void): Promise<void> => {
  const body: Body | string = JSON.parse(message.content.toString())
  const retryCount: number = message.properties.headers?.["retries"] ?? 0
  const requeued = message.properties.headers?.["requeued"] === true
  const result = typeof body === "string" ? "permanent" : await handle(body, retryCount, requeued)
  if (result !== "succeeded") {
    const route = (retryCount < MAX_RETRIES && routes[result]) || "plain_dlq"
    const headers = result === "requeue" ? { requeued: true } : { retries: retryCount + 1 }
    if (own.flaw === "ack-before-confirm" && route !== "plain_dlq") ack()
    await copy(copies, message, route, headers)
  }
  ack()
}

const serve = async (url: string, opened: Array<ChannelModel>): Promise<void> => {
  const open = async (role: string): Promise<ChannelModel> => {
    const clientProperties = { connection_name: `${own.name} (${role})` }
    const connection = await connect(`${url}?heartbeat=1`, { clientProperties, noDelay: true })
    opened.push(connection.on("error", () => {}))
    return connection
  }
  const copies = (await (await open("publishing")).createConfirmChannel()).on("error", () => {})
  const channel = (await (await open("consuming")).createChannel()).on("error", () => {})
  const ended = new Promise((resolve) => [copies, channel].forEach((each) => each.on("close", resolve)))
  await channel.prefetch(96)
  await channel.consume("plain", (message) => {
    if (message === null) return
    let acked = false
    const ack = (): void => {
      if (!acked) channel.ack(message)
      acked = true
    }
    if (own.flaw === "ack-before-handler") ack()
    const line = lines.shift() ?? Promise.resolve()
    lines.push(line.then(() => settle(message, copies, ack)).catch(() => {}))
  })
  await ended
  await channel.close().catch(() => {})
}

process.on("SIGTERM", () => process.exit(0))
for (let attempt = 0; ; attempt++) {
  const opened: Array<ChannelModel> = []
  await serve(own.urls[attempt % own.urls.length] ?? "", opened).catch(() => {})
  await Promise.allSettled(opened.map(async (connection) => connection.close()))
  await sleep(100)
}
