import amqp from "amqplib"
import { after, handle, limit, retryHeaders } from "./plumbing.mjs"

const confirmed = { persistent: true, mandatory: true, contentType: "application/json" }

/** One chain of promises for each busy key. */
const byKey = (task) => {
  const chains = new Map()
  return (value) => {
    const pending = after(chains.get(value.asset_id), () => task(value))
    if (pending === undefined) return undefined
    const chain = pending.then(() => chains.get(value.asset_id) === chain && chains.delete(value.asset_id))
    chains.set(value.asset_id, chain)
    return chain
  }
}

const subscribe = async (connection, copies, work) => {
  const channel = await connection.createChannel()
  channel.on("error", () => {})
  await channel.prefetch(work.prefetch)
  const limited = limit(work.concurrency, (value) => handle(work, value))
  const run = work.ordered ? byKey(limited) : limited
  const settle = (message) => {
    if (work.forwardTo === undefined) return channel.ack(message)
    const properties = { ...message.properties, mandatory: true, headers: retryHeaders(message.properties.headers) }
    copies.sendToQueue(work.forwardTo, message.content, properties, (error) =>
      error ? channel.nack(message) : channel.ack(message)
    )
  }
  await channel.consume(work.queue, (message) => {
    if (message !== null) after(run(JSON.parse(message.content.toString())), () => settle(message))
  })
}

export const connect = async (url, { recovers }) => {
  if (recovers) {
    let connection
    return {
      consume: async (work) => {
        const setup = (model) => subscribe(model, undefined, work)
        connection = await amqp.connect(url, { noDelay: true, recovery: { setup } })
        connection.on("error", () => {})
      },
      close: () => connection.close()
    }
  }
  const [consuming, publishing] = await Promise.all([0, 1].map(() => amqp.connect(url, { noDelay: true })))
  const channel = await publishing.createConfirmChannel()
  return {
    consume: (work) => subscribe(consuming, channel, work),
    replay: async (work) => {
      const source = await consuming.createChannel()
      await source.prefetch(work.prefetch)
      await source.consume(`${work.queue}_dlq`, (message) => {
        if (message === null) return
        channel.sendToQueue(work.queue, message.content, { ...message.properties, mandatory: true }, (error) => {
          if (error) return source.nack(message)
          source.ack(message)
          work.onMessage()
        })
      })
    },
    sender: (queue) => (value) =>
      new Promise((resolve, reject) => {
        channel.sendToQueue(queue, Buffer.from(JSON.stringify(value)), confirmed, (error) =>
          error ? reject(error) : resolve()
        )
      }),
    close: () => Promise.all([consuming.close(), publishing.close()])
  }
}
