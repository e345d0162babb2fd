import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileReader;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.util.Properties;

/** Runs Debezium with the given properties, and writes each message to a file until standard input closes. */
public class Capture {
    public static void main(String[] arguments) throws Exception {
        var properties = new Properties();
        properties.load(new FileReader(arguments[0]));
        var out = new PrintWriter(arguments[1], StandardCharsets.UTF_8);
        var engine = DebeziumEngine.create(Json.class)
                .using(properties)
                .notifying(event -> {
                    out.println(event.value());
                    out.flush();
                })
                .using((success, message, error) -> {
                    if (!success) {
                        System.err.println(message);
                        Runtime.getRuntime().halt(1);
                    }
                })
                .build();
        new Thread(engine).start();
        System.in.read();
        Runtime.getRuntime().halt(0);
    }
}
