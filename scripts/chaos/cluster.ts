// The three nodes of a run, and what it needs to ask of them.
import { connect } from "amqplib"
import { randomUUID } from "node:crypto"
import { setTimeout as sleep } from "node:timers/promises"
import { findRabbitMQ } from "../rabbitmq/find.ts"
import { type Launched, type RabbitCluster, startCluster } from "../rabbitmq/launch.ts"
import type { RabbitNode } from "../rabbitmq/node.ts"
import { waitFor } from "./wait.ts"
import type { QueueName } from "./workload.ts"

export const launchCluster = async (version?: string): Promise<RabbitCluster & Launched> => {
  const { env, server } = await findRabbitMQ(version)
  // RabbitMQ moves an expired or rejected message again if its target did not confirm, but only after three minutes.
  const args = "-rabbit dead_letter_worker_publisher_confirm_timeout 5000"
  return startCluster({ installation: { server, env: { ...env, RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: args } } })
}

// Unlike ready and unacked together, this count includes messages that are on their way to another queue.
const heldByQueue = `maps:from_list([
  begin
    {ok, {_, Overview}, _} = ra:leader_query(amqqueue:get_pid(Q), fun rabbit_fifo:overview/1),
    {element(4, amqqueue:get_name(Q)), maps:get(num_messages, Overview)}
  end || Q <- rabbit_amqqueue:list(Vhost)])`

const replicasRun = `lists:all(
  fun(Q) -> element(1, ra:members({local, {element(1, amqqueue:get_pid(Q)), node()}}, 1000)) =:= ok end,
  rabbit_amqqueue:list(Vhost))`

// A new leader checks that each consumer's process lives. What a living consumer holds stays where it is.
const freeStranded = `[
  begin
    ok = ra:transfer_leadership(Leader, {element(1, Leader), hd(rabbit_nodes:all_running() -- [element(2, Leader)])}),
    element(4, amqqueue:get_name(Q))
  end || Q <- rabbit_amqqueue:list(Vhost),
         {ok, {_, #{num_checked_out := Out}}, _} <- [ra:leader_query(amqqueue:get_pid(Q), fun rabbit_fifo:overview/1)],
         Out > 0,
         {ok, {_, Pids}, Leader} <- [ra:leader_query(amqqueue:get_pid(Q), fun rabbit_fifo:query_processes/1)],
         lists:any(fun(Pid) -> rpc:call(node(Pid), erlang, is_process_alive, [Pid]) =/= true end, Pids)]`

const PATIENCE_MILLIS = 60_000

/** A new vhost on the cluster. */
export const prepareCluster = async ({ nodes }: RabbitCluster) => {
  const Vhost = `chaos-${randomUUID()}`
  const [first] = nodes
  await first.admin.addVhost(Vhost)
  const urls = nodes.map(({ url }) => `${url}/${Vhost}`)

  /** Waits until every node runs its replica of every queue, as an operator does before stopping the next. */
  const whole = async (): Promise<void> => {
    const ready = async (): Promise<boolean> =>
      (await Promise.all(nodes.map(({ admin }) => admin.evaluate<boolean>(replicasRun, { Vhost })))).every(Boolean)
    if (!(await waitFor(ready, PATIENCE_MILLIS))) throw new Error("The cluster did not become whole again")
  }

  return {
    nodes,
    urls,
    whole,
    version: await first.admin.version(),

    /** The node that leads the plain queue. */
    leader: async (): Promise<RabbitNode> => {
      let leader: RabbitNode | undefined
      await waitFor(async () => {
        const queue = await first.admin.queue(Vhost, "plain")
        return (leader = nodes.find(({ name }) => name === queue?.leader)) !== undefined
      }, PATIENCE_MILLIS)
      if (leader === undefined) throw new Error("The plain queue has no leader")
      return leader
    },

    /** Any node may be down or hang meanwhile, so this asks them in turn. */
    closeConnections: async (named: string): Promise<number> => {
      for (const { admin } of nodes) {
        const closed = await Promise.race([admin.closeConnections(Vhost, named).catch(() => 0), sleep(2000, 0)])
        if (closed > 0) return closed
      }
      return 0
    },

    /** The queues that still hold messages, apart from the dead-letter queues, with their counts. */
    unfinished: async (): Promise<Array<string>> =>
      Object.entries(await first.admin.evaluate<Record<string, number>>(heldByQueue, { Vhost }))
        .filter(([name, count]) => count > 0 && !name.endsWith("_dlq"))
        .map(([name, count]) => `${count} in ${name}`),

    /** Changes the leader of each queue that has unacked messages and still counts on a dead process. Gives their names. */
    freeStranded: (): Promise<Array<string>> => first.admin.evaluate<Array<string>>(freeStranded, { Vhost }),

    /** Takes every dead letter, and gives their ids. */
    deadLetters: async (queues: ReadonlyArray<QueueName>): Promise<Array<string | undefined>> => {
      const ids: Array<string | undefined> = []
      const connection = await connect(`${first.url}/${Vhost}`, { noDelay: true })
      try {
        const channel = await connection.createChannel()
        await channel.prefetch(1000)
        for (const queue of queues) {
          const expected = ids.length + (await channel.checkQueue(`${queue}_dlq`)).messageCount
          await channel.consume(`${queue}_dlq`, (message) => {
            if (message === null) return
            ids.push(message.properties.messageId)
            channel.ack(message)
          })
          if (!(await waitFor(() => ids.length >= expected, PATIENCE_MILLIS))) {
            throw new Error(`Could not read ${queue}_dlq`)
          }
        }
      } finally {
        await connection.close()
      }
      return ids
    }
  }
}

export type Cluster = Awaited<ReturnType<typeof prepareCluster>>
