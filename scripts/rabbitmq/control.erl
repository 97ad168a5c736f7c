%% Evaluated inside the broker once it has booted. It answers in a millisecond where rabbitmqctl takes a second, and
%% costs nothing while idle. The socket is a file in the node's private directory, so other users cannot reach it.
%%
%% A connection carries one JSON line, [Expressions, Variables], and gets back {"value": ...} or {"error": ...}.

Answer = fun(Line) ->
    try
        [Source, Variables] = rabbit_json:decode(Line),
        {ok, Tokens, _} = erl_scan:string(unicode:characters_to_list(Source) ++ "."),
        {ok, Expressions} = erl_parse:parse_exprs(Tokens),
        Bind = fun(Name, Value, Bindings) -> erl_eval:add_binding(binary_to_atom(Name), Value, Bindings) end,
        {value, Result, _} = erl_eval:exprs(Expressions, maps:fold(Bind, erl_eval:new_bindings(), Variables)),
        rabbit_json:encode(#{value => Result})
    catch
        Class:Reason:Stack ->
            Text = io_lib:format("~tP", [{Class, Reason, hd(Stack)}, 30]),
            rabbit_json:encode(#{error => unicode:characters_to_binary(Text)})
    end
end.

Accept = fun Next(Listener) ->
    {ok, Socket} = gen_tcp:accept(Listener),
    spawn(fun() -> Next(Listener) end),
    case gen_tcp:recv(Socket, 0) of
        {ok, Line} -> gen_tcp:send(Socket, Answer(Line));
        {error, _} -> ok
    end,
    gen_tcp:close(Socket)
end.

spawn(fun() ->
    Path = os:getenv("CONTROL_SOCKET"),
    file:delete(Path),
    Options = [{ifaddr, {local, Path}}, binary, {packet, line}, {buffer, 65536}, {active, false}, {backlog, 1024}],
    {ok, Listener} = gen_tcp:listen(0, Options),
    spawn(fun() -> Accept(Listener) end),
    %% A listener closes with the process that opened it.
    timer:sleep(infinity)
end).
