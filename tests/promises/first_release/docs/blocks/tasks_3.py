import trionode.blocking

with trionode.blocking.connect() as client:
    number = client.submit(int, "many")
    try:
        client.get(client.submit(abs, number))
    except trionode.TaskError as error:
        print(error)  # with the worker's traceback
        assert isinstance(error.__cause__, ValueError)
