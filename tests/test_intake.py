from project import ndjson


def test_a_column_that_is_cast_to_text_keeps_its_spelling(project):
    project.pipeline({"filter": "id > 0"}, {"cast": {"v": "text", "id": "text"}}).write("inbox/a.csv", "id,v\n1,1.50\n")
    project.run()
    assert project.rows() == [{"id": "1", "v": "1.50"}]


def test_records_may_spell_a_key_in_several_ways(project):
    project.pipeline().write("inbox/a.json", ndjson({"order_id": 1, "q1_1": 1, "": 5}, {"orderId": 2, "q11": 2}))
    project.run()
    assert project.rows() == [
        {"order_id": 1, "q1_1": 1, "column": 5, "q11": None},
        {"order_id": 2, "q1_1": None, "column": None, "q11": 2},
    ]


def test_a_folder_gives_its_value_to_the_records_that_lack_one(project):
    project.pipeline().write("inbox/shop=7/a.json", ndjson({"id": 1, "shop": 8}, {"id": 2}))
    project.run()
    assert project.column("shop") == [8, 7]


def test_an_overwrite_that_rejects_every_row_leaves_the_table(project):
    project.pipeline({"expect": {"small": "id < 5"}}, delta={"mode": "overwrite"}).write("inbox/a.csv", "id\n1\n")
    project.run()
    project.write("inbox/a.csv", "id\n9\n")
    assert "every row was rejected" in project.failure()
    assert project.column("id") == [1]


def test_a_failed_batch_does_not_outlive_its_path(project):
    project.pipeline({"drop": "nothing"}).write("inbox/a.csv", "id\n1\n")
    project.failure()
    project.pipeline(files={"path": "other"}).write("other/b.csv", "id\n2\n")
    assert project.run().batches == [1]
    assert project.column("id") == [2]
