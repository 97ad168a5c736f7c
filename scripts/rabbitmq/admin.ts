import { connect } from "node:net"
import { text } from "node:stream/consumers"

export interface ConnectionInfo {
  /** The `connection_name` that the client gave. */
  readonly name: string | null
  readonly user: string
  /** Such as `running`, `blocking` or `blocked`. */
  readonly state: string
  /** In seconds. */
  readonly heartbeat: number
  readonly channels: number
  readonly tls: boolean
}

export interface ChannelInfo {
  readonly number: number
  readonly confirm: boolean
  readonly consumers: number
  readonly prefetch: number
  readonly unacked: number
}

export interface ConsumerInfo {
  readonly queue: string
  readonly tag: string
  readonly prefetch: number
  readonly active: boolean
}

export interface QueueInfo {
  readonly name: string
  readonly type: "quorum" | "classic"
  readonly durable: boolean
  readonly arguments: Readonly<Record<string, unknown>>
  readonly ready: number
  readonly unacked: number
  /** The node that leads or holds the queue. */
  readonly leader: string
}

/** Patterns over resource names. One that is left out allows everything, and `"^$"` allows nothing. */
export interface Permissions {
  readonly configure?: string
  readonly write?: string
  readonly read?: string
}

const evaluateAt = async <A>(socketPath: string, source: string, variables: object): Promise<A> => {
  const socket = connect(socketPath)
  socket.write(`${JSON.stringify([source, variables])}\n`)
  const reply: { value: A; error?: string } = JSON.parse(await text(socket))
  if (reply.error !== undefined) throw new Error(`The broker failed on ${source.trim().split("\n")[0]}\n${reply.error}`)
  return reply.value
}

// A process may end between being listed and being asked, and then it is left out.
const infoInVhost = (module: string, pids: string, items: string): string =>
  `[{Pid, Info} || Pid <- ${pids}, Items <- [catch ${module}:info(Pid, [vhost, ${items}])], is_list(Items),
                   #{vhost := Own} = Info <- [maps:from_list(Items)], Own =:= Vhost]`

const connectionsInVhost = `
  [{Pid, Info#{name => proplists:get_value(<<"connection_name">>, [{K, V} || {K, _, V} <- Properties], null)}}
   || {Pid, #{client_properties := Properties} = Info} <- ${infoInVhost(
     "rabbit_reader",
     "rabbit_networking:connections()",
     "user, state, timeout, channels, ssl, client_properties"
   )}]`

// A quorum queue's own info comes from statistics that lag by seconds, so its state machine is asked instead.
const describeQueue = `fun(Q) ->
  {Type, Leader, Ready, Unacked} = case amqqueue:get_type(Q) of
    rabbit_quorum_queue ->
      {ok, {_, Overview}, {_, Node}} = ra:leader_query(amqqueue:get_pid(Q), fun rabbit_fifo:overview/1),
      {quorum, Node, maps:get(num_ready_messages, Overview), maps:get(num_checked_out, Overview)};
    rabbit_classic_queue ->
      [{_, R}, {_, U}] = rabbit_amqqueue:info(Q, [messages_ready, messages_unacknowledged]),
      {classic, node(amqqueue:get_pid(Q)), R, U}
  end,
  #{name => element(4, amqqueue:get_name(Q)), type => Type, durable => amqqueue:is_durable(Q), leader => Leader,
    arguments => maps:from_list([{K, V} || {K, _, V} <- amqqueue:get_arguments(Q)]), ready => Ready, unacked => Unacked}
end`

/** Operations on the node that listens on a control socket. Answers are current, never sampled statistics. */
export const makeAdmin = (socketPath: string) => {
  /** Evaluates Erlang expressions in the broker. Strings arrive as binaries, objects as maps; the value is JSON. */
  const evaluate = <A = void>(source: string, variables: object = {}): Promise<A> =>
    evaluateAt<A>(socketPath, source, variables)

  const setPermissions = (Vhost: string, User: string, permissions: Permissions = {}) =>
    evaluate(`ok = rabbit_auth_backend_internal:set_permissions(User, Vhost, Configure, Write, Read, <<"admin">>)`, {
      User,
      Vhost,
      Configure: permissions.configure ?? ".*",
      Write: permissions.write ?? ".*",
      Read: permissions.read ?? ".*"
    })

  return {
    evaluate,
    version: () => evaluate<string>("list_to_binary(rabbit_misc:version())"),
    runningNodes: () => evaluate<Array<string>>("lists:sort(rabbit_nodes:all_running())"),

    /** Adds a vhost in which `guest` may do everything. */
    addVhost: async (Vhost: string) => {
      await evaluate(`ok = rabbit_vhost:add(Vhost, <<"admin">>)`, { Vhost })
      await setPermissions(Vhost, "guest")
    },
    deleteVhost: (Vhost: string) => evaluate(`ok = rabbit_vhost:delete(Vhost, <<"admin">>)`, { Vhost }),
    addUser: (User: string, Password: string) =>
      evaluate(`ok = rabbit_auth_backend_internal:add_user(User, Password, <<"admin">>)`, { User, Password }),
    deleteUser: (User: string) =>
      evaluate(`ok = rabbit_auth_backend_internal:delete_user(User, <<"admin">>)`, { User }),
    /** An open channel remembers what it was allowed until its next tick: see `channel_tick_interval`. */
    setPermissions,

    /** Sets a policy on the queues that match the pattern. */
    setPolicy: (Vhost: string, Name: string, Pattern: string, Definition: object) =>
      evaluate(`ok = rabbit_policy:set(Vhost, Name, Pattern, maps:to_list(Definition), 0, <<"queues">>, <<"admin">>)`, {
        Vhost,
        Name,
        Pattern,
        Definition
      }),
    clearPolicy: (Vhost: string, Name: string) =>
      evaluate(`ok = rabbit_policy:delete(Vhost, Name, <<"admin">>)`, { Vhost, Name }),

    connections: (Vhost: string) =>
      evaluate<Array<ConnectionInfo>>(
        `[(maps:with([name, user, state, channels], Info))#{heartbeat => Heartbeat, tls => Tls}
          || {_, #{timeout := Heartbeat, ssl := Tls} = Info} <- ${connectionsInVhost}]`,
        { Vhost }
      ),
    /** Closes with CONNECTION_FORCED every connection, or those whose name contains `named`, and gives their number. */
    closeConnections: (Vhost: string, named = "") =>
      evaluate<number>(
        `length([catch rabbit_networking:close_connection(Pid, "closed by an operator")
                 || {Pid, #{name := Name}} <- ${connectionsInVhost},
                    Part =:= <<>> orelse (is_binary(Name) andalso binary:match(Name, Part) =/= nomatch)])`,
        { Vhost, Part: named }
      ),
    /** Makes the channels that are open now stop reading, or go on. `channels` would wait for a suspended one. */
    setChannelsSuspended: (Vhost: string, Suspended: boolean) =>
      evaluate(
        `[case Suspended of true -> sys:suspend(Channel); false -> catch sys:resume(Channel) end
          || {Reader, _} <- ${connectionsInVhost}, {dictionary, Entries} <- [process_info(Reader, dictionary)],
             {{ch_pid, Channel}, _} <- Entries],
         ok`,
        { Vhost, Suspended }
      ),
    channels: (Vhost: string) =>
      evaluate<Array<ChannelInfo>>(
        `[#{number => N, confirm => C, consumers => Consumers, prefetch => P, unacked => U}
          || {_, #{number := N, confirm := C, consumer_count := Consumers, prefetch_count := P,
                   messages_unacknowledged := U}} <- ${infoInVhost(
                     "rabbit_channel",
                     "rabbit_channel:list()",
                     "number, confirm, consumer_count, prefetch_count, messages_unacknowledged"
                   )}]`,
        { Vhost }
      ),
    consumers: (Vhost: string) =>
      evaluate<Array<ConsumerInfo>>(
        `[#{queue => Queue, tag => Tag, prefetch => Prefetch, active => Active}
          || Items <- rabbit_amqqueue:consumers_all(Vhost),
             #{queue_name := {resource, _, _, Queue}, consumer_tag := Tag, prefetch_count := Prefetch, active := Active}
               <- [maps:from_list(Items)]]`,
        { Vhost }
      ),
    /** Every queue, sorted by name. */
    queues: (Vhost: string) =>
      evaluate<Array<QueueInfo>>(
        `ByName = lists:sort([{amqqueue:get_name(Queue), Queue} || Queue <- rabbit_amqqueue:list(Vhost)]),
         lists:map(${describeQueue}, [Queue || {_, Queue} <- ByName])`,
        { Vhost }
      ),
    /** One queue, or null if there is none of that name. */
    queue: (Vhost: string, Name: string) =>
      evaluate<QueueInfo | null>(
        `case rabbit_amqqueue:lookup(rabbit_misc:r(Vhost, queue, Name)) of
           {ok, Queue} -> (${describeQueue})(Queue);
           {error, not_found} -> null
         end`,
        { Vhost, Name }
      ),

    /** Blocks publishers on the whole node or cluster, or lets them go on. */
    setMemoryAlarm: (Raised: boolean) =>
      evaluate(
        `Alarm = {resource_limit, memory, node()},
         case Raised of true -> rabbit_alarm:set_alarm({Alarm, []}); false -> rabbit_alarm:clear_alarm(Alarm) end,
         Raised = lists:keymember(Alarm, 1, rabbit_alarm:get_alarms()),
         ok`,
        { Raised }
      ),
    /** Sets the ack timeout of the channels that are opened on this node from now on. */
    setConsumerTimeout: (Millis: number) =>
      evaluate("application:set_env(rabbit, consumer_timeout, Millis)", { Millis })
  }
}

export type Admin = ReturnType<typeof makeAdmin>
